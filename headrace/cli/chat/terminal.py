"""The screen, the keyboard and the view of a run, as one."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TypeVar

from headrace.cli import INTERRUPTED, output
from headrace.cli.chat.keyboard import Keyboard
from headrace.cli.chat.screen import Screen, row
from headrace.cli.chat.view import View
from headrace.cli.target import Target

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"

T = TypeVar("T")


class Leave(Exception):
    """The chat is over."""

    def __init__(self, status: int) -> None:
        self.status = status


class Terminal:
    def __init__(self) -> None:
        self.screen = Screen()
        self.view = View()
        self.keyboard = Keyboard(self.view.toggle)
        self._since = monotonic()

    async def message(self) -> str | None:
        text = await self.keyboard.message()
        self._since = monotonic()
        self.view.begin_turn()
        return text

    async def busy(self, work: Awaitable[T]) -> T:
        """Show the turn and take keys meanwhile. Whatever the work waits for, a second Ctrl-C leaves."""
        self._work()
        working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(self.keyboard.abandoned.wait())
        try:
            await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
            if working.done():
                return working.result()
            raise Leave(INTERRUPTED)
        finally:
            working.cancel()
            leaving.cancel()
            await asyncio.gather(working, leaving, return_exceptions=True)
            self._rest()

    async def answer(self, show: Callable[[], None], prompt: str) -> str | None:
        """For a request in the middle of a turn. Only keys that are pressed after it shows count."""
        await self.keyboard.pause()
        self._rest()
        try:
            show()
            return await self.keyboard.answer(prompt)
        finally:
            self._work()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """To another program."""
        output.divert = None
        try:
            with self.keyboard.input.cooked_mode():
                yield
        finally:
            output.divert = self.screen.print

    def _work(self) -> None:
        self.keyboard.listen()
        self.screen.follow(self._rows)

    def _rest(self) -> None:
        self.screen.settle()
        self.keyboard.stop_listening()

    def _rows(self) -> list[str]:
        secs = monotonic() - self._since
        doing = "Cancelling" if self.keyboard.cancelled.is_set() else "Working"
        hint = "Ctrl-C again leaves" if self.keyboard.may_abandon else "Ctrl-C cancels"
        status = f"{_SPINNER[int(secs * 10) % len(_SPINNER)]} {doing}, {secs:.0f} s. {hint}."
        return [*self.view.rows(), row(status, "dim"), *(row(f"> {text}", "cyan") for text in self.keyboard.typed)]


@contextmanager
def open_terminal(target: Target) -> Iterator[Terminal | None]:
    """There is none if any of the three streams leads elsewhere."""
    if target.json or not (sys.stdin.isatty() and output.is_screen(output.stdout) and sys.stderr.isatty()):
        yield None
        return
    terminal = Terminal()
    output.divert = terminal.screen.print
    try:
        # Throughout, so that Ctrl-C is a key, and no signal to the server and the sandbox too.
        with terminal.keyboard.input.raw_mode():
            yield terminal
    finally:
        terminal.screen.settle()
        output.divert = None
