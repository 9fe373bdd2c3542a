"""JSON Schemas of msgspec types, for the two documents."""

import inspect
from collections.abc import Iterable
from typing import Any

import msgspec

Json = dict[str, Any]


class Schemas:
    def __init__(self, kinds: Iterable[Any]) -> None:
        self._kinds = list(dict.fromkeys(kinds))
        self._each, components = msgspec.json.schema_components(self._kinds, ref_template="#/components/schemas/{name}")
        self.components: Json = _portable(components)

    def of(self, kind: Any) -> Json:
        schema: Json = _portable(self._each[self._kinds.index(kind)])
        return schema


def _portable(node: Any) -> Any:
    """JSON Schema's patterns are JavaScript's, which spell the anchors differently."""
    if isinstance(node, list | tuple):
        return [_portable(each) for each in node]
    if not isinstance(node, dict):
        return node
    plain = {key: _portable(value) for key, value in node.items()}
    if isinstance(pattern := plain.get("pattern"), str):
        plain["pattern"] = pattern.replace(r"\A", "^").replace(r"\Z", "$")
    if isinstance(description := plain.get("description"), str):
        plain["description"] = inspect.cleandoc(description)
    return plain
