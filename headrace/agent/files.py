"""Reading the text files in an agent's folder."""

import re
import tomllib
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec

from headrace import ids
from headrace.errors import SetupError
from headrace.messages.config import Config

INSTRUCTIONS = "instructions.md"
CONFIG = "headrace.toml"
CODE = "agent.py"
UNNAMED = "agent"
MAX_FILE_BYTES = 1 << 20


def checked_folder(folder: Path) -> Path:
    if not folder.is_dir():
        raise SetupError(f"There is no folder {folder}. Correct --agent, or make one with `headrace init`.")
    if not (find(folder, INSTRUCTIONS) or find(folder, CODE) or read_toml(folder).keys() & {"pipeline", "parallel"}):
        raise SetupError(f"{folder} is not an agent: it has no {INSTRUCTIONS}. Add that file.")
    return folder.resolve()


def agent_name(folder: Path | None, config: Config) -> str:
    """By default the folder's name, as far as a subject can hold it."""
    return config.name or re.sub(r"[^a-z0-9_]+", "-", folder.name.lower() if folder else "").strip("-_")[:64] or UNNAMED


def find(folder: Path, name: str) -> Path | None:
    """The entry called `name`, in any letter case, since a skipped file could drop a restriction."""
    found = sorted(path for path in folder.iterdir() if path.name.lower() == name)
    if len(found) > 1:
        raise SetupError(f"{folder} holds both {found[0].name} and {found[1].name}. Keep one of them.")
    return found[0] if found else None


def find_folder(folder: Path, name: str) -> Path | None:
    found = find(folder, name)
    if found and not found.is_dir():
        raise SetupError(f"{found} is not a folder. Make it one, or rename it.")
    return found


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SetupError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes. Shorten it.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise SetupError(f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from None
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from None


def read_toml(folder: Path) -> dict[str, Any]:
    """The settings as they are written, once they are known to be valid."""
    path = find(folder, CONFIG)
    if path is None:
        return {}
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} is not valid TOML: {error}.") from None
    try:
        as_config(table)
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None
    return table


def as_config(table: dict[str, Any]) -> Config:
    try:
        return msgspec.convert(table, Config)
    except msgspec.ValidationError as error:
        unknown = re.search(r"unknown field `(.*?)`", str(error))
        problem = str(error).replace("`$.", "`").replace(f"`str` matching regex {ids.NAME_PATTERN!r}", ids.NAME_RULE)
        raise SetupError(f"{problem}.{spelling(unknown[1]) if unknown else ''}") from None


def spelling(unknown: str, also: Iterable[str] = ()) -> str:
    """Advice about a key that is not known where it stands. `also` are further keys that would be."""
    _, sections = msgspec.json.schema_components([Config])
    keys = {key for section in sections.values() for key in section.get("properties", ())}
    close = get_close_matches(unknown.lower(), sorted(keys.union(also)), 1)
    if close == [unknown]:
        return " That key belongs in another section."
    return f" Did you mean `{close[0]}`?" if close else " Remove it."
