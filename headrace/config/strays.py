"""Restrictions that stand in another table, where they do nothing.

TOML gives a key to the header above it, so this is what becomes of a line that is added at the end of a file.
"""

from collections.abc import Iterator
from typing import Any

from headrace.config.diagnostics import Diagnostic
from headrace.config.sifting import ENTRIES, RESTRICTING, Key, Sifted, fields, keys_of, problem_with
from headrace.messages.config import Config

_AMBIGUOUS = (
    "name",
    "env",
    "image",
    "images",
    "engine",
    "output_schema",
    "timeout_secs",
    "idle_secs",
    "run",
    *fields(fields(Config)["pools"]),
)
"""Other tables have keys of their own by these names."""
_SCHEMA_DATA = ("default", "const", "enum", "examples", "dependentRequired")


def find_strays(table: dict[str, Any], sifted: Sifted) -> Iterator[Diagnostic]:
    refused = {each.entry.partition(".")[0] for each in sifted.diagnostics if each.level == "fatal"}
    for top, value in table.items():
        if top in refused or (top in RESTRICTING and top != "output_schema"):
            continue
        for key, home in _search(value, (top,)):
            place = f"under [{'.'.join(home[:-1])}]" if home[1:] else "above the first table"
            message = f"`{key[-1]}` restricts nothing in this table. Move it {place}."
            yield Diagnostic("fatal", sifted.file, ".".join(key), message, key[-1])


def _search(table: object, above: Key) -> Iterator[tuple[Key, Key]]:
    """Each stray key, with the one that it would be in its place."""
    if isinstance(table, list):
        for each in table:
            yield from _search(each, above)
    elif isinstance(table, dict):
        for name, value in table.items():
            if not _is_own(above, name, value) and (home := _home(name, value)):
                yield (*above, name), home
            elif name not in _SCHEMA_DATA or not _is_free(above):
                yield from _search(value, (*above, name))


def _is_free(key: Key) -> bool:
    return key[0] in ("provider_options", "output_schema")


def _is_own(above: Key, name: str, value: object) -> bool:
    if name in _AMBIGUOUS or value == {} or (above in ENTRIES and isinstance(value, dict) and above != ("hooks",)):
        return True
    is_property = above[-1] == "properties" and isinstance(value, bool | dict)
    return _is_free(above) and (is_property or (name == "max_tokens" and above[0] == "provider_options"))


def _home(name: str, value: object) -> Key | None:
    """Only a value that the restriction could have counts, so a provider's `route = "fallback"` does not."""
    for key in sorted((key for key in keys_of(Config, ()) if key[-1] == name), key=len):
        kind: Any = Config
        for part in key:
            kind = fields(kind)[part]
        if key[0] in (*RESTRICTING, "code_execution", "memory") and not problem_with(value, kind):
            return key
    return None
