"""Stopping a command that hosts actors."""

import asyncio
import signal
from collections.abc import Awaitable
from typing import Protocol, TypeVar

from headrace.cli import output

T = TypeVar("T")


class Hosted(Protocol):
    """Actors, or something that has some."""

    async def watch(self) -> None: ...

    async def drain(self, secs: float) -> None: ...


class Signals:
    """SIGTERM drains the actors. So does Ctrl-C if `patient`. Any second signal ends the drain."""

    def __init__(self, *, patient: bool) -> None:
        loop = asyncio.get_running_loop()
        self._stop: asyncio.Future[None] = loop.create_future()
        self._hurry: asyncio.Future[None] = loop.create_future()
        loop.add_signal_handler(signal.SIGTERM, self._heard, False)
        loop.add_signal_handler(signal.SIGINT, self._heard, not patient)

    async def race(self, actors: Hosted, work: Awaitable[T] | None, drain_secs: float) -> T | None:
        """The result of `work`, or None after a signal, once the actors have drained."""
        watching = asyncio.ensure_future(actors.watch())
        working = asyncio.ensure_future(work) if work else asyncio.get_running_loop().create_future()
        try:
            await asyncio.wait([watching, working, self._stop], return_when=asyncio.FIRST_COMPLETED)
            if watching.done():
                watching.result()
            if working.done():
                return working.result()
        finally:
            watching.cancel()
            working.cancel()
            await asyncio.gather(watching, working, return_exceptions=True)
        if drain_secs and not self._hurry.done():
            output.note(f"Draining: calls in progress have {drain_secs:g} s to end. Signal again to stop now.")
        draining = asyncio.ensure_future(actors.drain(drain_secs))
        await asyncio.wait([draining, self._hurry], return_when=asyncio.FIRST_COMPLETED)
        draining.cancel()
        await asyncio.gather(draining, return_exceptions=True)
        return None

    def _heard(self, hurry: bool) -> None:
        for future in (self._stop, self._hurry) if hurry or self._stop.done() else (self._stop,):
            if not future.done():
                future.set_result(None)
