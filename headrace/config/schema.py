"""The JSON Schema of a file of settings. Each key's description is the docstring below its field."""

import ast
import inspect
import textwrap
from itertools import pairwise
from typing import Any

import msgspec

from headrace.config.sifting import SCHEMA_VERSION, is_section, sections
from headrace.messages.config import Config


def json_schema() -> dict[str, Any]:
    definitions: dict[str, Any] = msgspec.json.schema(Config)["$defs"]
    for section in sections(Config):
        for name, text in _docstrings(section).items():
            definitions[section.__name__]["properties"][name]["description"] = text
    top = definitions.pop(Config.__name__)
    version = {
        "type": "integer",
        "minimum": 1,
        "default": SCHEMA_VERSION,
        "description": "The version of this schema that the file was written for.",
    }
    top |= {"title": "Headrace settings", "properties": {"schema_version": version, **top["properties"]}}
    schema: dict[str, Any] = _portable(msgspec.to_builtins({**top, "$defs": definitions}))
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _docstrings(section: type) -> dict[str, str]:
    found = {}
    for base in filter(is_section, reversed(section.__mro__[: section.__mro__.index(msgspec.Struct)])):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        for pair in pairwise(getattr(definition, "body", ())):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = " ".join(text.split())
                case _:
                    pass
    return found


def _portable(node: Any) -> Any:
    """Editors read patterns as JavaScript does, which has other anchors."""
    if isinstance(node, list | tuple):
        return [_portable(each) for each in node]
    if not isinstance(node, dict):
        return node
    if isinstance(pattern := node.get("pattern"), str):
        node = node | {"pattern": pattern.replace(r"\A", "^").replace(r"\Z", "$")}
    return {key: _portable(value) for key, value in node.items()}
