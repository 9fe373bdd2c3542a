"""A project's `.env`, which never overrides the environment."""

import io
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from headrace.config.diagnostics import Diagnostic, Level, about
from headrace.config.text import find, read_text
from headrace.errors import SetupError

NAME = ".env"
_ONLY_OUTSIDE = ("HEADRACE_HOME", "HEADRACE_CONFIG", "HEADRACE_DOTENV")

exported: set[str] = set()
"""The variables that are in the environment only because `export` put them there."""


@dataclass(slots=True)
class EnvFile:
    path: Path | None = None
    values: dict[str, str] = field(default_factory=dict)
    """Without those that the environment has."""
    diagnostics: list[Diagnostic] = field(default_factory=list)


def read(folder: Path | None) -> EnvFile:
    """This changes nothing. A folder called `.env` is a virtual environment."""
    path = find(folder, NAME) if folder and folder.is_dir() else None
    if path is None or path.is_dir():
        return EnvFile()
    from dotenv.parser import parse_stream

    from headrace.config import variables

    if os.environ.get("HEADRACE_DOTENV", "").strip().lower() in variables.OFF:
        return EnvFile()
    try:
        text = read_text(path)
    except SetupError as error:
        return EnvFile(path, {}, [about(path, error, "fatal")])
    found = EnvFile(path)
    for binding in parse_stream(io.StringIO(text)):
        name, value, (written, line) = binding.key, binding.value, binding.original
        where = f"line {line + written[: -len(written.lstrip())].count(chr(10))}"
        if binding.error or (name and (value is None or "\0" in written or "=" in name)):
            names = filter(None, map(variables.meant, re.findall(r"\w+", written)))
            fatal = any(variables.VARIABLES[each].level == "fatal" for each in names)
            found.diagnostics.append(Diagnostic("fatal" if fatal else "error", str(path), where, "Write NAME=value."))
        elif name in _ONLY_OUTSIDE:
            level: Level = "fatal" if name == "HEADRACE_CONFIG" and name not in os.environ else "error"
            message = f"{name} says which files are read, so it counts only in the environment."
            found.diagnostics.append(Diagnostic(level, str(path), where, message, name))
        elif name and value is not None and (name not in os.environ or name in exported):
            found.values[name] = _interpolated(value, found.values)
    return found


def export(folder: Path | None) -> list[Diagnostic]:
    """Only the command line calls this, since the process is its own."""
    found = read(folder)
    os.environ.update(found.values)
    exported.update(found.values)
    return found.diagnostics


def _interpolated(value: str, earlier: dict[str, str]) -> str:
    from dotenv.variables import parse_variables

    return "".join(part.resolve({**os.environ, **earlier}) for part in parse_variables(value))
