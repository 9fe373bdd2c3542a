"""The limits that hold across workers: a model's concurrency and rate, and an agent's cost in a day."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import TypeVar

import msgspec

from headrace import ids
from headrace.actors.model.errors import ModelError
from headrace.actors.model.shared import SharedValues
from headrace.actors.model.slots import Slots
from headrace.actors.model.target import Target
from headrace.bus.jetstream import Bus
from headrace.messages.base import FORMAT, Data, encode
from headrace.store import streams
from headrace.subjects import Subjects

T = TypeVar("T")

_MARGIN = 2
"""Room is kept for each call in progress to cost so many times the day's dearest."""
_MAX_CALLS = 4096


class _Day(Data, frozen=True):
    v: int
    cost_usd: float = 0
    dearest_usd: float | None = None


class Limits:
    """All times are the server's, so the workers' clocks need not agree."""

    def __init__(self, bus: Bus, names: Subjects) -> None:
        self._bus = bus
        self._names = names
        self._slots = Slots(bus, names)
        self._meters = SharedValues(bus, streams.meters(names))

    async def aclose(self) -> None:
        await self._slots.aclose()

    def slot(self, target: Target, max_concurrent: int) -> AbstractAsyncContextManager[None]:
        async def limit() -> int:
            return max_concurrent

        return self._slots.hold(_key(target), limit)

    async def pace(self, target: Target, per_minute: float, first: Callable[[], Awaitable[None]]) -> None:
        """Wait for `first`, and then for the next free moment. Those lie evenly apart."""
        subject = self._names.meter(f"pace.{_key(target)}")
        async with self._meters.in_line(subject):
            await first()
            now = (await self._now()).timestamp()
            start = await self._change(subject, 0.0, lambda last: max(now, last + 60 / per_minute))
            await asyncio.sleep(start - (await self._now()).timestamp())

    def within_day(self, agent: str, cap_usd: float) -> AbstractAsyncContextManager[None]:
        """Around a call and its `charge`. Only as many calls run at once as the rest of the cap can pay for."""

        async def limit() -> int:
            day, _ = await self._read(await self._today(agent), _Day(FORMAT))
            if day.cost_usd >= cap_usd:
                raise ModelError(
                    "daily_cost_budget",
                    f"The agent {agent} has spent ${day.cost_usd:g} today, and has reached [limits] daily_cost_usd = "
                    f"{cap_usd:g}. Continue the run after 00:00 UTC, or raise that and publish.",
                )
            if day.dearest_usd is None:
                return 1
            calls = (cap_usd - day.cost_usd) / (_MARGIN * day.dearest_usd) if day.dearest_usd else _MAX_CALLS
            return max(int(min(calls, _MAX_CALLS)), 1)

        return self._slots.hold(f"cost~{agent}", limit)

    async def charge(self, agent: str, cost_usd: float) -> None:
        def added(day: _Day) -> _Day:
            return _Day(FORMAT, round(day.cost_usd + cost_usd, 12), max(day.dearest_usd or 0, cost_usd))

        subject = await self._today(agent)
        async with self._meters.in_line(subject):
            await self._change(subject, _Day(FORMAT), added)

    async def _today(self, agent: str) -> str:
        return self._names.meter(f"cost.{agent}.{(await self._now()).date()}")

    async def _now(self) -> datetime:
        return datetime.fromisoformat((await self._meters.info())["ts"])

    async def _read(self, subject: str, default: T) -> tuple[T, int]:
        last = await self._bus.last(self._meters.stream, subject)
        return (msgspec.json.decode(last.data, type=type(default)), last.seq) if last else (default, 0)

    async def _change(self, subject: str, default: T, change: Callable[[T], T]) -> T:
        """If an acknowledgement is lost, the change is made twice, which errs on the safe side."""
        while True:
            value, seq = await self._read(subject, default)
            if await self._bus.append(subject, encode(value := change(value)), seq):
                return value


def _key(target: Target) -> str:
    return ids.digest(encode(target.account))[:16]
