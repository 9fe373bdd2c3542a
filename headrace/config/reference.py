"""The tables of keys and variables in docs/configuration.md. `make docs` rewrites them."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headrace.config.schema import json_schema
from headrace.config.variables import VARIABLES

MARK = "<!-- `make docs` writes the rest of this page. -->\n"


def rewritten(page: str) -> str:
    lines = [page.partition(MARK)[0] + MARK, "## Keys", "", "| Key | Takes | Default | Sets |", "|---|---|---|---|"]
    lines += [_row(f"`{key}`", *rest) for key, rest in keys().items()]
    lines += ["", "## Variables", "", "| Variable | Stands for | Is |", "|---|---|---|"]
    lines += [_row(f"`{name}`", each.key and f"`{each.key}`", each.purpose) for name, each in VARIABLES.items()]
    return "\n".join(lines) + "\n"


def keys() -> dict[str, tuple[str, str, str]]:
    """What each key takes, its default and its description."""
    schema = json_schema()
    found: dict[str, tuple[str, str, str]] = {}
    for key, takes, default, text in _rows(schema, "", schema["$defs"], ()):
        if key in found:  # Each kind of a hook's action has its `type`.
            takes = f"{found[key][0]}, {takes}"
        found[key] = (takes, default, text)
    return found


def _rows(
    table: dict[str, Any], prefix: str, definitions: dict[str, Any], within: tuple[str, ...]
) -> Iterator[tuple[str, str, str, str]]:
    """A table's own keys come before those of the tables in it, as in a file."""
    below: list[tuple[str, str]] = []
    for name, node in table["properties"].items():
        inner = [(f"{prefix}{name}{step}.", kind) for step, kind in _tables(node) if kind not in within]
        below += inner
        if "$ref" not in node or not inner:
            default = node.get("default")
            shown = "" if default in (None, "", [], {}) else f"`{json.dumps(default)}`"
            text = node.get("description", "Which kind it is." if name == "type" else "")
            yield prefix + name, _takes(node), "needed" if name in table.get("required", ()) else shown, text
    for key, kind in below:
        yield from _rows(definitions[kind], key, definitions, (*within, kind))


def _tables(node: Any, step: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, dict):
        if "$ref" in node:
            yield step, node["$ref"].rpartition("/")[2]
        for option in node.get("anyOf", ()):
            yield from _tables(option, step)
        yield from _tables(node.get("items"), f"{step}[]")
        yield from _tables(node.get("additionalProperties"), f"{step}.NAME")


def _takes(node: dict[str, Any]) -> str:
    if "anyOf" in node:
        return " or ".join(dict.fromkeys(filter(None, map(_takes, node["anyOf"]))))
    if "enum" in node:
        return ", ".join(f"`{each}`" for each in node["enum"] if each is not None)
    if node.get("type") == "array":
        return f"list of {_takes(node['items'])}"
    kind: str = node.get("type", "object")
    return {"null": "", "string": "text", "object": "table"}.get(kind, kind)


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(rewritten(path.read_text()))
