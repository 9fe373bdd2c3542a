"""Writing to the terminal. Text from models, tools and users cannot move its cursor or change its colours."""

import os
import re
import sys
import time
from collections.abc import Sequence
from typing import TextIO

import typer

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")

stdout: TextIO = sys.stdout


def reserve_stdout() -> None:
    """Keep stdout for the command's own answer. What tools and libraries print goes to stderr."""
    global stdout
    stdout = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace")
    os.dup2(2, 1)


def inert(text: str) -> str:
    text = _COLOURS.sub("", text).replace("\r\n", "\n")
    return _CONTROLS.sub(lambda control: repr(control[0])[1:-1], text)


def write(text: str, stream: TextIO | None = None, colour: str | None = None) -> None:
    stream = stream or stdout
    text = inert(text)
    if colour and stream.isatty() and not os.environ.get("NO_COLOR"):
        text = typer.style(text, dim=True) if colour == "dim" else typer.style(text, fg=colour)
    stream.write(text)
    stream.flush()


def line(text: str = "", colour: str | None = None) -> None:
    write(text + "\n", colour=colour)


def data(text: str) -> None:
    """An answer that a program may read: into a pipe it goes unchanged."""
    stdout.write((inert(text) if stdout.isatty() else text) + "\n")
    stdout.flush()


def table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def moment(unix_secs: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_secs))


def json(document: object) -> None:
    import msgspec

    data(msgspec.json.encode(document).decode())


def note(text: str) -> None:
    write(text + "\n", sys.stderr, "dim")


def error(text: str) -> None:
    write(f"headrace: {text}\n", sys.stderr, "red")
