"""Changing one key in a file of settings, and nothing else in it."""

import os
import shutil
import tomllib
from codecs import BOM_UTF8
from collections.abc import MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from headrace.config import layers
from headrace.config.diagnostics import Diagnostic
from headrace.config.masking import stored_secrets
from headrace.config.text import read_text
from headrace.errors import SetupError, UsageError


def set_key(path: Path, key: str, text: str, *, for_all: bool) -> Any:
    """`text` is a TOML value, or else text. A change that adds a diagnostic is refused. Returns the value."""
    before = read_text(path) if path.exists() else ""

    def problems(source: str) -> list[Diagnostic]:
        settings = layers.read_toml(source, path)
        secrets = [Diagnostic("fatal", str(path), "", each) for each in stored_secrets(settings.table)]
        return (layers.for_all_agents(settings) if for_all else settings).diagnostics + secrets

    values: list[Any] = [text]
    with suppress(TOMLKitError):
        values.insert(0, tomlkit.value(text))
    refusals, known = [], problems(before)
    for value in values:
        after = _with(before, _parts(key), value, path)
        if not (added := [each for each in problems(after) if each not in known or each.entry == key]):
            _save(path, after)
            return value.unwrap() if hasattr(value, "unwrap") else value
        refusals.append(added[0])
    raise UsageError(f"{refusals[0]} Nothing was changed.")


def _parts(key: str) -> list[str]:
    try:
        table: Any = tomllib.loads(f"{key} = 0")
    except tomllib.TOMLDecodeError:
        table = None
    parts = []
    while isinstance(table, dict) and len(table) == 1:
        ((part, table),) = table.items()
        parts.append(part)
    if table != 0:
        raise UsageError(f"{key!r} is not a key. Write it like limits.max_steps.")
    return parts


def _with(source: str, parts: list[str], value: object, path: Path) -> str:
    try:
        table: Any = tomlkit.parse(source)
    except TOMLKitError as error:
        raise SetupError(f"{path} is not valid TOML: {error}. Correct it with `headrace config edit`.") from None
    document = table
    for part in parts[:-1]:
        if part not in table:
            table[part] = {}
        if not isinstance(table := table[part], MutableMapping):
            raise UsageError(f"`{part}` is not a table of keys. Set it whole, or use `headrace config edit`.")
    table[parts[-1]] = value
    return tomlkit.dumps(document)


def _save(path: Path, text: str) -> None:
    """Whole or not at all, with the line ends, the BOM and the mode that it had."""
    path = path.resolve()
    former = path.read_bytes() if path.exists() else b""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    encoding = "utf-8-sig" if former.startswith(BOM_UTF8) else "utf-8"
    try:
        with draft.open("x", encoding=encoding, newline="\r\n" if b"\r\n" in former else "\n") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
