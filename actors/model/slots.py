"""A limit on calls in progress, across workers. A slot is a message that expires unless its holder renews it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count
from secrets import token_bytes

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from headrace.actors.model.shared import SharedValues
from headrace.bus.jetstream import Bus
from headrace.errors import HeadraceError
from headrace.store import streams
from headrace.subjects import Subjects

_RENEW_SECS = 1.0
_LOOK_SECS = 0.5
"""A slot that expires is announced by no one."""


class Slots:
    def __init__(self, bus: Bus, names: Subjects) -> None:
        self._bus = bus
        self._names = names
        self._values = SharedValues(bus, streams.slots(names))
        self._keepers: set[asyncio.Task[None]] = set()
        self._freed: dict[str, asyncio.Event] = {}
        self._hearing: Subscription | None = None

    async def aclose(self) -> None:
        if self._keepers:
            await asyncio.wait(self._keepers, timeout=_RENEW_SECS)
        for keeper in self._keepers:
            keeper.cancel()
        if self._hearing:
            await self._bus.unsubscribe(self._hearing)

    @asynccontextmanager
    async def hold(self, key: str, limit: Callable[[], Awaitable[int]]) -> AsyncIterator[None]:
        """Wait until fewer than `limit()` slots of this key are held, and hold one."""
        holder = token_bytes(8).hex().encode()
        async with self._values.in_line(key):
            subject, seq = await self._take(key, limit, holder)
        done = asyncio.Event()
        self._keepers.add(keeper := asyncio.create_task(self._keep(key, subject, seq, holder, done)))
        keeper.add_done_callback(self._keepers.discard)
        try:
            yield
        finally:
            done.set()

    async def _take(self, key: str, limit: Callable[[], Awaitable[int]], holder: bytes) -> tuple[str, int]:
        async with self._values.in_line(""):
            self._hearing = self._hearing or await self._bus.connection.subscribe(self._names.freed("*"), cb=self._hear)
        freed = self._freed[key] = asyncio.Event()
        try:
            while True:
                freed.clear()
                held = (await self._values.info(self._names.slot(key, "*")))["state"].get("subjects") or {}
                if len(held) < await limit():
                    # All go for the lowest, so of two that see room for one, only one gets in.
                    subject = next(slot for n in count() if (slot := self._names.slot(key, n)) not in held)
                    if seq := await self._write(subject, holder, 0):
                        return subject, seq
                else:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_LOOK_SECS):
                            await freed.wait()
        finally:
            del self._freed[key]

    async def _keep(self, key: str, subject: str, seq: int, holder: bytes, done: asyncio.Event) -> None:
        with suppress(HeadraceError):  # The slot then expires.
            while not done.is_set():
                try:
                    async with asyncio.timeout(_RENEW_SECS):
                        await done.wait()
                except TimeoutError:
                    # One that has expired meanwhile is taken again when it is free.
                    seq = await self._write(subject, holder, seq) or await self._write(subject, holder, 0)
            if seq:
                await self._bus.api(f"STREAM.MSG.DELETE.{self._values.stream}", {"seq": seq, "no_erase": True})
                await self._bus.send(self._names.freed(key))

    async def _write(self, subject: str, holder: bytes, after: int) -> int:
        """The slot's new sequence, or zero if it is not this holder's."""
        if seq := await self._bus.append(subject, holder, after):
            return seq
        last = await self._bus.last(self._values.stream, subject)
        return last.seq if last and last.data == holder else 0

    async def _hear(self, message: Msg) -> None:
        if freed := self._freed.get(message.subject.rpartition(".")[2]):
            freed.set()
