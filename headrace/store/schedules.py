"""The schedules stream: each schedule's ledger, its triggers, and what hosts prepared for it."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cache
from typing import TypeVar

import msgspec

from headrace.bus import reader
from headrace.bus.jetstream import Stored
from headrace.messages.base import FORMAT, decode_stored, encode
from headrace.messages.schedules import Firing, Ledger, Prepare, Prepared, Trigger
from headrace.store import streams
from headrace.store.deployment import Deployment

T = TypeVar("T")

_decoder = cache(msgspec.json.Decoder)


async def make_stream(deployment: Deployment) -> None:
    if await deployment.bus.stream_info(deployment.names.schedule_stream) is None:
        await deployment.bus.create_stream(streams.schedules(deployment.names))


async def with_ledgers(deployment: Deployment) -> set[tuple[str, str]]:
    """The agent and the name of each schedule that has ever had a firing."""
    names = deployment.names
    info = await deployment.bus.stream_info(names.schedule_stream, names.schedule("*", "*", "ledger"))
    return set(map(owner, info["state"].get("subjects") or ())) if info else set()


def owner(subject: str) -> tuple[str, str]:
    _, _, agent, name, *_ = subject.split(".")
    return agent, name


def decode(stored: Stored, kind: type[T]) -> T:
    document: T = decode_stored(stored.data, _decoder(kind), stored.subject)  # type: ignore[arg-type]
    return document


def pending(trigger: Stored) -> Firing:
    given, firing_id = decode(trigger, Trigger), trigger.subject.rpartition(".")[2]
    return Firing(
        id=firing_id, cause=given.cause, due=trigger.at, state="pending", revision="", principal=given.principal
    )


class Records:
    """Those of one schedule."""

    def __init__(self, deployment: Deployment, agent: str, name: str) -> None:
        self.agent, self.name = agent, name
        self._bus = deployment.bus
        self._names = deployment.names
        self._stream = deployment.names.schedule_stream

    async def ledger(self) -> tuple[Ledger, int]:
        stored = await self._last("ledger")
        return (decode(stored, Ledger), stored.seq) if stored else (Ledger(FORMAT), 0)

    async def change(self, ledger: Ledger, after: int) -> None:
        """Nothing is stored if another scheduler came first."""
        await self._bus.append(self._subject("ledger"), encode(ledger), after)

    async def ledgers(self, after: int = 0) -> AsyncGenerator[Ledger]:
        async with aclosing(reader.read(self._bus, self._stream, self._subject("ledger"), after)) as changes:
            async for stored in changes:
                yield decode(stored, Ledger)

    async def add_trigger(self, firing_id: str, trigger: Trigger) -> Stored:
        """The first with this id stands."""
        return await self._first(f"trigger.{firing_id}", trigger)

    async def next_trigger(self, after: int) -> Stored | None:
        return await self._bus.next(self._stream, self._subject("trigger.*"), after)

    async def data_of(self, firing: Firing) -> object:
        stored = await self._last(f"trigger.{firing.id}") if firing.cause != "clock" else None
        return decode(stored, Trigger).data if stored else None

    async def order(self, pool: str, code: str, order: Prepare) -> None:
        await self._first(f"prepare.{pool}.{code}.{order.firing.id}", order)

    async def prepared(self, firing_id: str) -> Prepared | None:
        stored = await self._last(f"prepared.{firing_id}")
        return decode(stored, Prepared) if stored else None

    async def settle(self, firing_id: str, outcome: Prepared) -> Prepared:
        """The outcome that stands, which is the first."""
        return decode(await self._first(f"prepared.{firing_id}", outcome), Prepared)

    async def _first(self, rest: str, document: object) -> Stored:
        while not (stored := await self._last(rest)):
            await self._bus.append(self._subject(rest), encode(document), 0)
        return stored

    async def _last(self, rest: str) -> Stored | None:
        return await self._bus.last(self._stream, self._subject(rest))

    def _subject(self, rest: str) -> str:
        return self._names.schedule(self.agent, self.name, rest)
