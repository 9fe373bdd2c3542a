"""Doing one thing to many, several at a time, with a count on stderr."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import TypeVar

from headrace.cli import output

T = TypeVar("T")
R = TypeVar("R")

_AT_ONCE = 64
_TERMINAL_SECS = 0.1
_LOG_SECS = 5


class Progress:
    """At a terminal, one line that is written over. In a log, a line now and then."""

    def __init__(self, verb: str, total: int) -> None:
        self._verb = verb
        self._total = total
        self._done = 0
        self._terminal = output.is_screen(output.stderr)
        self._shown_at = monotonic()

    def add(self, count: int = 1) -> None:
        self._done += count
        if monotonic() - self._shown_at >= (_TERMINAL_SECS if self._terminal else _LOG_SECS):
            self._shown_at = monotonic()
            self._write(f"{self._verb} {self._done:,} of {self._total:,}" + ("\r" if self._terminal else "\n"))

    def erase(self) -> None:
        self._write("")

    def _write(self, text: str) -> None:
        output.emit("\x1b[K" * self._terminal + text, output.stderr)


async def for_each(items: Sequence[T], act: Callable[[T], Awaitable[R]], progress: Progress | None = None) -> list[R]:
    """The results are in the order of `items`. The first error stops all."""
    results: dict[int, R] = {}
    remaining = enumerate(items)

    async def work() -> None:
        for position, item in remaining:
            results[position] = await act(item)
            if progress:
                progress.add()

    workers = [asyncio.ensure_future(work()) for _ in range(min(_AT_ONCE, len(items)))]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        if progress:
            progress.erase()
    return [results[position] for position in range(len(items))]
