"""Drawing. What is final is written once and scrolls away as any output does; only a few rows below it are redrawn."""

import asyncio
import os
import threading
from collections.abc import Callable
from functools import partial

from prompt_toolkit.application import get_app_or_none, run_in_terminal
from rich.text import Text

from headrace.cli import output

_FRAME_SECS = 0.04
_BEGIN, _END = "\x1b[?2026h", "\x1b[?2026l"
"""A terminal that knows these shows a frame all at once."""
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"
_TO_ROW_END, _TO_SCREEN_END = "\x1b[K", "\x1b[J"


def size() -> os.terminal_size:
    return output.size() or os.terminal_size((80, 24))


def row(text: str, colour: str, columns: int | None = None) -> str:
    """Any text as one inert row."""
    columns = columns or size().columns - 1
    fitted = Text(output.one_line(text[: 4 * columns]))
    fitted.truncate(columns, overflow="ellipsis")
    return output.theme().paint(fitted.plain, colour) if output.has_colour(output.stdout) else fitted.plain


def _over(line: str) -> str:
    """A tab erases nothing, and erasing after a line that fills the last column would take its last character."""
    if "\t" in line or output.width(output.inert(line)) >= size().columns:
        return f" {_TO_SCREEN_END}\r{line}\n"  # From the top left corner, some terminals would scroll to erase.
    return f"{line}{_TO_ROW_END}\n"


class Screen:
    def __init__(self) -> None:
        self._loop, self._thread = asyncio.get_running_loop(), threading.current_thread()
        self._final: list[str] = []
        self._rows: Callable[[], list[str]] | None = None
        self._drawn: list[str] = []
        self._frame: asyncio.TimerHandle | None = None

    def print(self, text: str) -> None:
        """A line shows when it is whole."""
        if threading.current_thread() is not self._thread:  # A Python tool's.
            self._loop.call_soon_threadsafe(self.print, text)
            return
        self._final.append(text)
        if self._rows or "\n" not in text:
            return
        if get_app_or_none():
            run_in_terminal(partial(self._draw, []))
        else:
            self._draw([])

    def follow(self, rows: Callable[[], list[str]]) -> None:
        """Keep these below what is final. Each must be inert, and no wider than the screen."""
        self._rows = rows
        self._frame = self._frame or self._loop.call_later(_FRAME_SECS, self._next_frame)

    def settle(self) -> None:
        if self._frame:
            self._frame.cancel()
        self._rows = self._frame = None
        self._draw([])

    def _next_frame(self) -> None:
        assert self._rows
        # A row that has scrolled off the screen could not be taken back.
        self._draw(self._rows()[-max(size().lines - 2, 1) :])
        self._frame = self._loop.call_later(_FRAME_SECS, self._next_frame)

    def _draw(self, rows: list[str]) -> None:
        """Rows are written over and not cleared first, so nothing flickers."""
        *lines, rest = "".join(self._final).split("\n")
        self._final = [rest]
        if not lines and rows == self._drawn:
            return
        same = 0
        while not lines and same < min(len(rows), len(self._drawn)) and rows[same] == self._drawn[same]:
            same += 1
        stale = len(self._drawn) - same
        self._drawn = rows
        if stale or rows:
            over = [_over(line) if number < stale else f"{line}\n" for number, line in enumerate(lines)]
            live = "".join(f"{each}{_TO_ROW_END}\n" for each in rows[same:])
            up = f"\x1b[{stale}A" if stale else ""
            frame = f"{_BEGIN}{up}{''.join(over)}{_NO_WRAP}{live}{_WRAP}{_TO_SCREEN_END}{_END}"
        else:
            frame = "".join(f"{line}\n" for line in lines)
        output.stdout.write(frame)
        output.stdout.flush()
