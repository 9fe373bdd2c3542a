"""What can go from the streams beside the journals: results, and what bridges and schedules are finished with."""

import math
from collections.abc import AsyncIterator, Container
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from headrace.bus import reader
from headrace.bus.jetstream import Stored
from headrace.store.deployment import Deployment
from headrace.store.schedules import Records, with_ledgers

T = TypeVar("T")

_BRIDGE = "bridge~"
"""How the name of a bridge's consumer of results begins."""
REDELIVERY_SECS = 7 * 24 * 3600
"""For so long, the record of an event or a trigger stays, to tell a repeat from a new one."""


@dataclass(slots=True)
class Doomed:
    """Messages of one stream."""

    stream: str
    seqs: set[int] = field(default_factory=set)
    size_bytes: int = 0
    spared: int = 0
    """How many more would be, if their consumers had them."""

    def add(self, stored: Stored) -> None:
        self.seqs.add(stored.seq)
        self.size_bytes += len(stored.data)


class _Result(msgspec.Struct):
    run_id: str = ""
    reply_to: str | None = None


class _Record(msgspec.Struct):
    """The fields that matter here, of all kinds of a bridge's records."""

    run: str | None = None
    result: _Result | None = None
    done: int = 0


async def results(deployment: Deployment, runs: Container[str]) -> Doomed:
    bus, names = deployment.bus, deployment.names
    doomed, consumed = Doomed(names.result_stream), min((await _consumed(deployment)).values(), default=math.inf)
    async with aclosing(reader.read(bus, doomed.stream, names.results)) as stream:
        async for stored in stream:
            if _parsed(stored, _Result).run_id not in runs:
                continue
            if stored.seq <= consumed:
                doomed.add(stored)
            else:
                doomed.spared += 1
    return doomed


async def undelivered(deployment: Deployment) -> set[str]:
    """The runs with a result that a bridge has yet to deliver, for which it may read their journals and files."""
    bus, names, runs = deployment.bus, deployment.names, set[str]()
    consumers = (await _consumed(deployment)).items()
    if floors := {name.removeprefix(_BRIDGE): seq for name, seq in consumers if name.startswith(_BRIDGE)}:
        async with aclosing(reader.read(bus, names.result_stream, names.results, min(floors.values()))) as unread:
            async for stored in unread:
                result = _parsed(stored, _Result)
                if stored.seq > floors.get((result.reply_to or "").partition(":")[0].lower(), math.inf):
                    runs.add(result.run_id)
    for stream in await bus.stream_names(names.bridge("*", ">")):  # Results move from there to here.
        async for stored, _, is_handled in _bridge_records(deployment, stream, "out.*.result.*"):
            if not is_handled and (reply := _parsed(stored, _Record).result):
                runs.add(reply.run_id)
    return runs


async def of_bridges(deployment: Deployment, runs: Container[str], handled_before: float) -> list[Doomed]:
    """Positions, threads, memos and posts stay: a later event or post is judged by them."""
    streams = await deployment.bus.stream_names(deployment.names.bridge("*", ">"))
    return [await _of_bridge(deployment, stream, runs, handled_before) for stream in streams]


async def _of_bridge(deployment: Deployment, stream: str, runs: Container[str], handled_before: float) -> Doomed:
    doomed = Doomed(stream)
    async for stored, key, is_handled in _bridge_records(deployment, stream, ">"):
        match key:
            case ["in", _, _] | ["out", _, "notice", _]:
                goes = is_handled and stored.at < handled_before
            case ["out", _, "result", _]:
                goes = is_handled and (_parsed(stored, _Record).result or _Result()).run_id in runs
            case ["asked", _]:
                goes = _parsed(stored, _Record).run in runs
            case ["failed", run, _] | ["origin" | "pushed", run]:
                goes = run in runs
            case _:
                goes = False
        if goes:
            doomed.add(stored)
    return doomed


async def _bridge_records(
    deployment: Deployment, stream: str, keys: str
) -> AsyncIterator[tuple[Stored, list[str], bool]]:
    """Each with its key, and whether its line has got past it."""
    bus, names, done = deployment.bus, deployment.names, dict[tuple[str, ...], int]()
    async with aclosing(reader.read(bus, stream, names.bridge("*", "at.>"))) as positions:
        async for stored in positions:
            done[tuple(stored.subject.split(".")[4:])] = _parsed(stored, _Record).done
    async with aclosing(reader.read(bus, stream, names.bridge("*", keys))) as records:
        async for stored in records:
            key = stored.subject.split(".")[3:]
            yield stored, key, stored.seq <= done.get(tuple(key[:2]), 0)


async def of_schedules(deployment: Deployment, stored_before: float) -> Doomed:
    """The triggers and `prepare` records of firings that are over. Ledgers stay, and have a bound of their own."""
    names = deployment.names
    doomed = Doomed(names.schedule_stream)
    for agent, name in await with_ledgers(deployment):
        ledger, seq = await Records(deployment, agent, name).ledger()
        unfinished = {held.firing.id for held in ledger.open}
        async with aclosing(reader.read(deployment.bus, doomed.stream, names.schedule(agent, name, "*.>"))) as records:
            async for stored in records:
                kind, *_, firing_id = stored.subject.split(".")[4:]
                is_seen = stored.seq <= (ledger.triggered if kind == "trigger" else seq)
                if is_seen and firing_id not in unfinished and stored.at < stored_before:
                    doomed.add(stored)
    return doomed


async def _consumed(deployment: Deployment) -> dict[str, int]:
    """By durable consumer, the sequence up to which it has acknowledged the results."""
    floors, offset = dict[str, int](), 0
    while True:
        page = await deployment.bus.api(f"CONSUMER.LIST.{deployment.names.result_stream}", {"offset": offset})
        floors |= dict.fromkeys(page.get("missing") or (), 0)  # A cluster could not reach these.
        for consumer in (consumers := page["consumers"] or ()):
            if name := consumer["config"].get("durable_name"):
                floors[name] = max(consumer["ack_floor"]["stream_seq"], consumer["config"].get("opt_start_seq", 1) - 1)
        offset += len(consumers)
        if not consumers or offset >= page["total"]:
            return floors


def _parsed(stored: Stored, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(stored.data, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return kind()
