"""Activity: journal entries from a cursor on, and then live text among them."""

import asyncio
import heapq
import logging
from collections import OrderedDict
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing, suppress
from functools import partial

import msgspec
from nats.aio.msg import Msg

from headrace.bus import reader
from headrace.bus.jetstream import Stored
from headrace.errors import DamagedError, NewerFormatError, UsageError
from headrace.messages.entries import Body, Outcome
from headrace.messages.live import Delta
from headrace.store.deployment import Deployment

log = logging.getLogger("headrace")

START = "start"
NOW = "now"

_BACKLOG = 1024
"""Past this, a slow follower misses live text. It never misses an entry."""
_ENDED_CALLS = 4096
_decode_delta = msgspec.json.Decoder(Delta).decode


class Event(msgspec.Struct, frozen=True):
    run_id: str
    cursor: str
    """Give this back to get what was stored after this event."""
    at: float | None
    """When it was stored, in Unix seconds. Live text is not stored."""
    body: Body | Delta


async def activity(deployment: Deployment, run: str | None, cursor: str, follow: bool) -> AsyncGenerator[Event]:
    bus, names = deployment.bus, deployment.names
    sources = _sources(deployment, run)
    positions = await _positions(deployment, sources, cursor)
    ended: OrderedDict[tuple[str, str], None] = OrderedDict()

    def scan(source: int, follow: bool) -> AsyncGenerator[Stored]:
        return reader.scan(bus, *sources[source], positions[source], follow=follow)

    def here() -> str:
        return ".".join(map(str, positions))

    async def event(source: int, stored: Stored) -> Event | None:
        positions[source] = stored.seq
        try:
            entry = await deployment.journal.decode(stored)
        except (DamagedError, NewerFormatError) as error:
            if run:
                raise
            log.warning("%s", error)  # One run must not end the feed of all.
            return None
        if isinstance(entry.body, Outcome):
            ended[entry.run, entry.body.call] = None
            if len(ended) > _ENDED_CALLS:
                ended.popitem(last=False)
        return Event(entry.run, here(), entry.at, entry.body)

    arrivals: asyncio.Queue[tuple[int, Stored] | Delta | Exception] = asyncio.Queue(_BACKLOG)

    async def on_delta(message: Msg) -> None:
        with suppress(asyncio.QueueFull, msgspec.DecodeError):
            arrivals.put_nowait(_decode_delta(message.data))

    async def pump(source: int) -> None:
        try:
            async with aclosing(scan(source, True)) as entries:
                async for stored in entries:
                    await arrivals.put((source, stored))
        except Exception as error:
            await arrivals.put(error)

    # Before the history is read, or the first words of a reply could go by meanwhile.
    subscription = await bus.connection.subscribe(names.live(run or "*"), cb=on_delta) if follow else None
    pumps: list[asyncio.Task[None]] = []
    try:
        if cursor != NOW:
            async with aclosing(_by_time([scan(source, False) for source in range(len(sources))])) as history:
                async for source, stored in history:
                    if found := await event(source, stored):
                        yield found
        pumps += [asyncio.create_task(pump(source)) for source in range(len(sources)) if follow]
        while follow:
            match await arrivals.get():
                case Exception() as error:
                    raise error
                case Delta() as delta:
                    if (delta.run, delta.call) not in ended:
                        yield Event(delta.run, here(), None, delta)
                case (source, stored):
                    if found := await event(source, stored):
                        yield found
    finally:
        for task in pumps:
            task.cancel()
        await asyncio.gather(*pumps, return_exceptions=True)
        if subscription:
            await bus.unsubscribe(subscription)


async def present(deployment: Deployment, run: str | None, cursor: str = NOW) -> str:
    """The position that a cursor, such as `now`, stands for at this moment."""
    return ".".join(map(str, await _positions(deployment, _sources(deployment, run), cursor)))


def _sources(deployment: Deployment, run: str | None) -> list[tuple[str, str]]:
    names = deployment.names
    shards = [names.shard(run)] if run else range(names.shards)
    return [(names.run_stream(shard), names.entries(shard, run or "*")) for shard in shards]


async def _positions(deployment: Deployment, sources: list[tuple[str, str]], cursor: str) -> list[int]:
    if cursor == START:
        return [0] * len(sources)
    if cursor == NOW:
        infos = await asyncio.gather(*(deployment.bus.api(f"STREAM.INFO.{stream}") for stream, _ in sources))
        return [info["state"]["last_seq"] for info in infos]
    parts = cursor.split(".")
    if len(parts) != len(sources) or not all(part.isdecimal() and len(part) < 19 for part in parts):
        raise UsageError(
            f"{cursor!r} is not a cursor of this feed. Use '{START}', '{NOW}', or the cursor of one of its events."
        )
    positions = list(map(int, parts))
    if any(await asyncio.gather(*map(partial(_is_ahead, deployment), sources, positions))):
        raise UsageError(
            f"The cursor {cursor} is past all that is stored, so it is of another feed or deployment, or from before "
            f"a restore. Use '{START}' or '{NOW}'."
        )
    return positions


async def _is_ahead(deployment: Deployment, source: tuple[str, str], seq: int) -> bool:
    """A feed from there would pass over what comes next. Only a get is sure to be answered by a cluster's leader."""
    bus, stream = deployment.bus, source[0]
    if not seq or await bus.next(stream, ">", seq - 1):
        return False
    return bool((await bus.api(f"STREAM.INFO.{stream}"))["state"]["last_seq"] < seq)


async def _by_time(scans: list[AsyncGenerator[Stored]]) -> AsyncGenerator[tuple[int, Stored]]:
    heads: list[tuple[float, int, Stored]] = []

    async def refill(source: int) -> None:
        if stored := await anext(scans[source], None):
            heapq.heappush(heads, (stored.at, source, stored))

    async with AsyncExitStack() as stack:
        for source, scan in enumerate(scans):
            stack.push_async_callback(scan.aclose)
            await refill(source)
        while heads:
            _, source, stored = heapq.heappop(heads)
            yield source, stored
            await refill(source)
