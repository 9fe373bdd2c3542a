"""Writing to the terminal. Text from models, tools and users cannot move its cursor or change its colours."""

import io
import os
import re
import sys
import time
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, TextIO

from headrace.errors import SetupError

if TYPE_CHECKING:
    from headrace.cli.themes import Theme

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_CONTROLS_IN_A_PIPE = re.compile("\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202d\u202e]")
"""Line ends are text, and so are the isolates and embeddings that right-to-left scripts need. Overrides are not."""
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_UNFINISHED = re.compile(r"(?:\r|\x1b(?:\[[0-9;]{0,64})?)\Z")

stdout: TextIO = sys.stdout
stderr: TextIO = sys.stderr
"""Unlike `sys.stderr`, it takes this module's own escape sequences."""
divert: Callable[[str], None] | None = None
"""While set, it gets all that is meant for the terminal."""


class _Guarded(io.TextIOWrapper):
    """For what logs, tracebacks and Python tools print."""

    def write(self, text: str) -> int:
        emit(inert(text), stderr)
        return len(text)


class Pieces:
    """Makes a text inert piece by piece, with the result that it has in one piece."""

    def __init__(self) -> None:
        self._held = ""

    def add(self, piece: str, *, last: bool = False) -> str:
        text = self._held + piece
        unfinished = None if last else _UNFINISHED.search(text)
        self._held = unfinished[0] if unfinished else ""
        return inert(text.removesuffix(self._held))


def reserve_stdout() -> None:
    """Keep stdout for the command's own answer. What tools and libraries print goes to stderr."""
    global stdout
    stdout = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace")
    os.dup2(2, 1)
    sys.stdout = sys.stderr = _Guarded(io.FileIO(2, "w", closefd=False), encoding="utf-8")


def inert(text: str) -> str:
    """Commands colour their output, and that is dropped."""
    return escaped(_COLOURS.sub("", text))


def escaped(text: str) -> str:
    """For text of which nothing may go unseen, such as a diff."""
    return _CONTROLS.sub(_spelled, text.replace("\r\n", "\n"))


def _spelled(control: re.Match[str]) -> str:
    return repr(control[0])[1:-1]


def is_screen(stream: TextIO) -> bool:
    """Whether it is a terminal that knows escape sequences."""
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def has_colour(stream: TextIO) -> bool:
    return is_screen(stream) and not os.environ.get("NO_COLOR")


def size() -> os.terminal_size | None:
    """The terminal's, if there is one that says."""
    sizes = (os.get_terminal_size(stream.fileno()) for stream in (stderr, stdout) if stream.isatty())
    return next((each for each in sizes if each.columns and each.lines), None)


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


@cache
def theme() -> "Theme":
    """A broken one stops no command."""
    from headrace.cli import themes

    try:
        return themes.load(themes.chosen())
    except SetupError as problem:
        write(f"headrace: {problem}\n", stderr)
        return themes.load()


def emit(text: str, stream: TextIO) -> None:
    """Only for text that is inert but for Headrace's own sequences."""
    stream = stderr if isinstance(stream, _Guarded) else stream
    if divert and stream.isatty():
        divert(text)
    else:
        stream.write(text)
        stream.flush()


def write(text: str, stream: TextIO | None = None, colour: str | None = None) -> None:
    stream = stream or stdout
    text = inert(text)
    if colour and has_colour(stream):
        text = "\n".join(theme().paint(each, colour) for each in text.split("\n"))
    emit(text, stream)


def line(text: str = "", colour: str | None = None) -> None:
    write(text + "\n", colour=colour)


def answer(text: str) -> None:
    """A model's. A pipe may end at a terminal, so it too gets nothing that could drive one."""
    if stdout.isatty():
        line(text)
    else:
        emit(_CONTROLS_IN_A_PIPE.sub(_spelled, _COLOURS.sub("", text)) + "\n", stdout)


def data(text: str) -> None:
    """An answer that a program may read: into a pipe it goes unchanged."""
    emit((escaped(text) if stdout.isatty() else text) + "\n", stdout)


def table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        line("  ".join(cell + " " * (most - width(cell)) for cell, most in zip(row, widths, strict=True)).rstrip())


def one_line(text: str) -> str:
    """So that it cannot pass for a row of its own."""
    return escaped(text).replace("\n", "\\n").replace("\t", "\\t")


def moment(unix_secs: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_secs))


def json(document: object) -> None:
    import msgspec

    data(inert_json(msgspec.json.encode(document).decode()))


def inert_json(text: str) -> str:
    """The same document. JSON lets C1 controls and bidirectional overrides stand as they are."""
    return _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", text)


def note(text: str) -> None:
    write(text + "\n", sys.stderr, "dim")


def error(text: str) -> None:
    write(f"headrace: {text}\n", sys.stderr, "red")
