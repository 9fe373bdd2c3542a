"""The one driver under every actor and bridge. It keeps their feeds going, and drains them."""

import asyncio
import math
from time import monotonic

from nats.aio.msg import Msg

from headrace.bus.feed import DEAF_SECS, Feed
from headrace.bus.jetstream import Bus
from headrace.bus.queues import Queue
from headrace.errors import UnavailableError

_TICK_SECS = 0.25
_LAST_WORDS_SECS = 1


class Driver:
    def __init__(self, bus: Bus, lease_secs: float) -> None:
        self._bus = bus
        self._lease_secs = lease_secs
        self._feeds: list[Feed] = []
        self.draining = asyncio.Event()
        self._ticker: asyncio.Task[None] | None = None
        self._ticked_at = math.inf

    async def consume(self, queues: list[Queue]) -> None:
        """Create or correct each consumer. Messages flow from `start` on."""
        feeds = [Feed(self._bus, queue, self._lease_secs) for queue in queues]
        await asyncio.gather(*(feed.open() for feed in feeds))
        self._feeds += feeds
        if self.draining.is_set():  # A standby took over while this process was on its way out.
            await asyncio.gather(*(feed.stop() for feed in feeds))
        await self.pull()

    async def start(self) -> None:
        self._ticker, self._ticked_at = asyncio.create_task(self._tick()), monotonic()
        await self.pull()

    async def pull(self) -> None:
        """Ask for more at once, since a queue's `room` has grown."""
        for feed in self._feeds if self._ticker else ():
            await feed.pull()

    async def adopt(self, stream: str, name: str, message: Msg) -> None:
        """Take over a message, and its lease, from another process that pulled it from this consumer."""
        for feed in self._feeds:
            if feed.reads(stream, name):
                await feed.take(message, adopted=True)

    async def watch(self) -> None:
        """Raise when the driver can no longer consume. It never returns."""
        assert self._ticker
        await asyncio.shield(self._ticker)

    def troubles(self) -> dict[str, str]:
        """Why a queue is not being consumed, by the first part of its name. It asks nothing of the server."""
        if self.draining.is_set():
            return {}
        if not self._bus.connection.is_connected:
            return {"nats": "The connection to the server is down."}
        if self._ticker and (self._ticker.done() or monotonic() - self._ticked_at > DEAF_SECS):
            return {"queues": "The loop that asks for work has stopped."}
        return {feed.kind: trouble for feed in self._feeds if (trouble := feed.trouble())}

    async def drain(self, secs: float) -> None:
        """Take no more work, give what is held `secs` to end, and hand the rest back."""
        self.draining.set()
        until = monotonic() + secs
        try:
            for feed in self._feeds:
                if not feed.lasts:
                    await feed.stop()
            while (tasks := self._tasks()) and monotonic() < until and not self._bus.connection.is_closed:
                await asyncio.wait(tasks, timeout=until - monotonic())
        finally:
            for feed in self._feeds:
                await feed.stop()
            for _ in range(2):
                if tasks := self._tasks():
                    for task in tasks:
                        task.cancel()
                    await asyncio.wait(tasks, timeout=_LAST_WORDS_SECS)
            for feed in self._feeds:
                await feed.acknowledge()
            if self._ticker:
                self._ticker.cancel()
                await asyncio.gather(self._ticker, return_exceptions=True)

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [task for feed in self._feeds for task in feed.tasks]

    async def _tick(self) -> None:
        while not self._bus.connection.is_closed:
            await asyncio.sleep(min(_TICK_SECS, self._lease_secs / 4))
            for feed in self._feeds:
                await feed.tick()
            self._ticked_at = monotonic()
        raise UnavailableError("The connection to the NATS server was closed, so the actors have stopped.")
