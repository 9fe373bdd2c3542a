"""Parting what is valid in a table of settings from what is not.

A broken part is left out, unless the agent could then do more. That is fatal.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, get_args

import msgspec

from headrace import ids
from headrace.config.diagnostics import Diagnostic, closest
from headrace.messages.config import Config
from headrace.messages.sandbox import RULES

SCHEMA_VERSION = 1

Key = tuple[str, ...]

RESTRICTING = (
    *("sandbox", "approval", "autonomy", "self_review", "limits", "max_tokens", "stop_when", "active_tools"),
    *("pools", "name", "pipeline", "parallel", "route", "output_schema", "bridges", "verification", "schedules"),
)
HOOKS = ("hooks",)
ENTRIES = (("models",), ("mcp", "servers"), HOOKS, ("sandbox", "env"), ("sandbox", "credentials"))
"""Each entry of these stands or falls whole."""
ADDING_UP = (
    *(("sandbox", name) for name in ("writable_roots", "readable_roots", "allow_hosts", "setup_hosts")),
    ("approval", "require"),
)
_RESERVED = ("skills", "commands", "providers")


@dataclass(slots=True)
class Sifted:
    file: str
    table: dict[str, Any] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    withdrawn: list[Key] = field(default_factory=list)
    """Entries that are not in `table` and still take the place of a lower layer's."""
    lost: list[tuple[Key, int]] = field(default_factory=list)
    """What each part that was left out seems meant to set, with the index of its diagnostic."""

    def leave_out(self, diagnostic: Diagnostic, *meant: Key) -> None:
        self.lost += [(key, len(self.diagnostics)) for key in meant]
        self.diagnostics.append(diagnostic)


def sift(table: dict[str, Any], file: str) -> Sifted:
    sifted, table = Sifted(file), dict(table)
    version = table.pop("schema_version", SCHEMA_VERSION)
    if type(version) is not int or version < 1:
        sifted.diagnostics.append(Diagnostic("error", file, "schema_version", f"Set it to {SCHEMA_VERSION}."))
    elif version > SCHEMA_VERSION:
        message = f"This release reads version {SCHEMA_VERSION}, and applies what it knows. Upgrade Headrace."
        sifted.diagnostics.append(Diagnostic("warning", file, "schema_version", message))
    sifted.table = _section(sifted, table, Config, ())
    return sifted


def flatten(table: dict[str, Any], section: Any = Config, above: Key = ()) -> Iterator[tuple[Key, Any]]:
    """`table` must be valid."""
    for name, value in table.items():
        key, kind = (*above, name), fields(section)[name]
        if is_section(kind):
            yield from flatten(value, kind, key)
        elif key == HOOKS:
            yield from (((*key, hook["name"]), hook) for hook in value)
        elif key in ENTRIES:
            yield from (((*key, label), entry) for label, entry in value.items())
        elif key in ADDING_UP:
            yield from ((key, item) for item in value)
        else:
            yield key, value


@cache
def fields(kind: type[msgspec.Struct]) -> dict[str, Any]:
    return {each.name: each.type for each in msgspec.structs.fields(kind)}


def is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def explain(error: msgspec.ValidationError) -> str:
    text = str(error).replace("`$.", "`")
    for pattern, rule in {ids.NAME_PATTERN: ids.NAME_RULE, **RULES}.items():
        text = text.replace(f"`str` matching regex {pattern!r}", rule)
    return text


def _section(sifted: Sifted, table: dict[str, Any], section: type[msgspec.Struct], above: Key) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for name, value in table.items():
        key, kind = (*above, name), fields(section).get(name)
        if kind is None:
            diagnostic, meant = _unknown(sifted.file, key, value, section)
            sifted.leave_out(diagnostic, *meant)
        elif is_section(kind) and isinstance(value, dict):
            kept[name] = _section(sifted, value, kind, key)
        elif key == HOOKS and isinstance(value, list):
            kept[name] = [each for n, each in enumerate(value, 1) if _entry(sifted, key, _label(each, n), each, kind)]
        elif key in ENTRIES and key != HOOKS and isinstance(value, dict):
            kept[name] = {label: each for label, each in value.items() if _entry(sifted, key, label, each, kind)}
        elif problem := problem_with(value, kind):
            sifted.leave_out(_invalid(sifted.file, key, problem, kind, _restricts(key, value), name), key)
        else:
            kept[name] = value
    return kept


def _label(hook: object, number: int) -> str:
    return str(hook.get("name", number) if isinstance(hook, dict) else number)


def _entry(sifted: Sifted, section: Key, name: str, entry: object, kind: Any) -> bool:
    key = (*section, name)
    if isinstance(entry, dict) and entry.get("enabled") is False and entry.keys() <= {"name", "enabled"}:
        sifted.withdrawn.append(key)
        return False
    if not (problem := problem_with([entry] if section == HOOKS else {name: entry}, kind)):
        return True
    if section != HOOKS:  # The one below may offer more tools, or be another server.
        sifted.withdrawn.append(key)
    # TOML gives a key to the table above it, which is how a top-level one comes to be here.
    strays = isinstance(entry, dict) and any(each in RESTRICTING and each not in _words(kind)[0] for each in entry)
    redirects = section == ("models",) and "/" in name
    sifted.leave_out(_invalid(sifted.file, key, problem, kind, strays or redirects or _restricts(key, entry)), key)
    return False


def problem_with(value: object, kind: Any) -> str | None:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        return explain(error)
    return None


def _invalid(file: str, key: Key, problem: str, kind: Any, fatal: bool, field: str | None = None) -> Diagnostic:
    problem, _, place = problem.partition(" - at ")
    place = re.sub(r"^\$(\[[\d.]+\])?\.?", "", place.strip("`")) if place.startswith(("`$", "`")) else ""
    keys, choices = _words(kind)
    suggestion = None
    if named := re.search(r"(unknown|required) field `(.*?)`", problem):
        field = ".".join(filter(None, (place, named[2])))
        suggestion = closest(named[2], keys - {named[2]}) if named[1] == "unknown" else None
    elif "` in `" not in place:
        field = place or field
    if chosen := re.match(r"Invalid (?:enum )?value '(.*)'", problem):
        suggestion = closest(chosen[1], choices)
        if not (suggestion or keys):
            problem += f". Use one of: {', '.join(sorted(choices))}"
    where = f" in `{place}`" if place and "` in `" not in place else ""
    return Diagnostic("fatal" if fatal else "error", file, ".".join(key), f"{problem}{where}.", field, suggestion)


def _unknown(file: str, key: Key, value: object, section: type[msgspec.Struct]) -> tuple[Diagnostic, list[Key]]:
    """With the keys that it seems meant to set."""
    *above, name = key
    entry = ".".join(key)
    if not above and name in _RESERVED:
        return Diagnostic("warning", file, entry, "This key is reserved for a later release, and is ignored.", name), []
    beside = [*fields(section), *(() if above else ("schema_version",))]
    elsewhere = {each[-1]: each for each in sorted(keys_of(Config, ()), key=lambda each: each[0] in RESTRICTING)}
    message, meant = f"unknown field `{name}`.", None
    if name in elsewhere:
        message, meant = "That key belongs in another section.", elsewhere[name]
    elif close := closest(name, beside):
        meant = (*above, close)
    elif close := closest(name, elsewhere, 0.8):
        meant = elsewhere[close]
    inside = [elsewhere[each] for each in value if each in elsewhere] if isinstance(value, dict) and not meant else []
    fatal = any(_restricts(each, value) for each in (key, meant or key, *(each for each in inside if each[1:])))
    lost = [meant] if meant else [each for each in inside if each[1:]]
    if isinstance(value, dict) and meant in ENTRIES and meant != HOOKS:
        lost = [(*lost[0], label) for label in value]
    if not (fatal or meant or above):
        return Diagnostic("warning", file, entry, "This release does not know this key, and ignores it.", name), lost
    suggestion = meant and ".".join(meant[len(above) :] if list(meant[:-1]) == above else meant)
    return Diagnostic("fatal" if fatal else "error", file, entry, message, name, suggestion or None), lost


def _restricts(key: Key, value: object) -> bool:
    return key[0] in RESTRICTING or (key[:1] == HOOKS and _may_block(value))


def _may_block(hook: object) -> bool:
    if isinstance(hook, list):
        return any(map(_may_block, hook))
    if not isinstance(hook, dict) or hook.get("enabled") is False:
        return False
    return any(
        (closest(name, ["blocking"]) and value is not False) or value == "block" or _may_block(value)
        for name, value in hook.items()
    )


def keys_of(section: type[msgspec.Struct], above: Key) -> Iterator[Key]:
    for name, kind in fields(section).items():
        yield (*above, name)
        if is_section(kind):
            yield from keys_of(kind, (*above, name))


def sections(kind: Any) -> list[type[msgspec.Struct]]:
    """The tables that can stand anywhere in a value of this type."""
    return [each for each in _parts(kind) if is_section(each)]


def _words(kind: Any) -> tuple[set[str], set[str]]:
    """The keys and the fixed values that can stand anywhere in a value of this type."""
    keys = {name for each in sections(kind) for name in fields(each)}
    return keys, {each for each in _parts(kind) if isinstance(each, str)}


def _parts(kind: Any) -> list[Any]:
    parts = [kind]
    for each in parts:
        inner = [*fields(each).values(), each.__struct_config__.tag] if is_section(each) else get_args(each)
        parts += [part for part in inner if part not in parts]
    return parts
