"""Mark and sweep over every bucket.

A writer that uses a stored object again describes it anew, on the condition that the old description is the last.
The sweep removes descriptions only up to the one that it saw. So either the writer's stays, and the object with it,
or the writer finds none and stores the object again.
"""

import logging
from bisect import bisect_right
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from itertools import accumulate

from headrace import subjects
from headrace.bus import reader
from headrace.bus.jetstream import Stored
from headrace.errors import DamagedError
from headrace.pruning.side_by_side import each
from headrace.snapshots import layers
from headrace.store import blobs, streams
from headrace.store.deployment import Deployment
from headrace.store.references import named_in

log = logging.getLogger("headrace")

_MAX_OBJECT_BYTES = 1 << 30


class Young:
    """The times at which an object may have been stored whose name is still on its way into a stream."""

    def __init__(self, spans: Iterable[tuple[float, float]]) -> None:
        ordered = sorted(spans)
        self._starts = [start for start, _ in ordered]
        self._ends = list(accumulate((end for _, end in ordered), max))

    def __contains__(self, at: float) -> bool:
        place = bisect_right(self._starts, at)
        return bool(place) and at <= self._ends[place - 1]


@dataclass(frozen=True, slots=True)
class Listed:
    """The last description on a subject."""

    space: str
    subject: str
    seq: int
    at: float
    name: str | None
    """None if this is no object of Headrace's, which is left alone."""
    chunks: str | None
    size_bytes: int


@dataclass(slots=True)
class Swept:
    objects: int = 0
    size_bytes: int = 0
    young: int = 0
    unfinished: int = 0


class Sweep:
    def __init__(self, deployment: Deployment, young: Young, is_doomed: Callable[[str, Stored], bool]) -> None:
        """`is_doomed` tells the messages that a dry run would have removed by now."""
        self._deployment = deployment
        self._bus = deployment.bus
        self._young = young
        self._is_doomed = is_doomed
        self._read_through: dict[str, int] = {}
        self._listed: dict[str, Listed] = {}
        self._by_name: dict[str, dict[str, Listed]] = {}
        self._needed: set[str] = set()
        self._followed: set[str] = set()

    async def run(self, *, dry_run: bool) -> Swept:
        swept = Swept()
        await self._list()
        if self._by_name:
            roots = await self._roots()
            await self._list()  # A fork describes anew what it names, before its origin can be sealed.
            await self._follow(roots)
            named = set(self._needed)
            for listed in sorted(self._objects(), key=lambda listed: -listed.at):  # A layer comes after its packs.
                if listed.at in self._young and listed.name and listed.name not in self._needed:
                    await self._follow({listed.name})
            swept.young = len(self._needed - named)

        async def sweep(listed: Listed) -> None:
            if dry_run or await self._remove(listed):
                swept.objects += 1
                swept.size_bytes += listed.size_bytes

        await each(sweep, [listed for listed in self._objects() if listed.name not in self._needed])
        for space in list(self._read_through):
            swept.unfinished += await self._sweep_chunks(space, dry_run)
        return swept

    def _objects(self) -> Iterator[Listed]:
        return (listed for copies in self._by_name.values() for listed in copies.values())

    def _stream(self, space: str) -> str:
        return streams.bucket_stream(self._deployment.names.stream(space))

    async def _list(self) -> None:
        """The descriptions that have come since the last time."""
        prefix = self._stream("")
        for stream in await self._bus.stream_names("$O.*.M.>"):
            if stream.startswith(prefix) and subjects.is_space(space := stream.removeprefix(prefix)):
                await self._list_bucket(space)

    async def _list_bucket(self, space: str) -> None:
        bucket, after = self._deployment.names.stream(space), self._read_through.setdefault(space, 0)
        async with aclosing(reader.read(self._bus, self._stream(space), f"$O.{bucket}.M.>", after)) as found:
            async for stored in found:
                listed = Listed(space, stored.subject, stored.seq, stored.at, *blobs.described(bucket, stored))
                self._listed[stored.subject], self._read_through[space] = listed, stored.seq
                if listed.name:
                    self._by_name.setdefault(listed.name, {})[space] = listed

    async def _roots(self) -> set[str]:
        roots: set[str] = set()
        for stream in await self._holders():
            async with aclosing(self._messages(stream)) as messages:
                async for stored in messages:
                    if not self._is_doomed(stream, stored):
                        roots.update(name for name in named_in(stored.data) if name in self._by_name)
        return roots

    async def _holders(self) -> list[str]:
        """All streams but those of bare texts and numbers. A name moves only from an earlier one to a later one."""
        names = self._deployment.names
        first = [names.task_stream, names.answer_stream, *map(names.run_stream, range(names.shards))]
        first.append(names.result_stream)
        plain = (names.memory_stream, names.slot_stream, names.meter_stream)
        others = [name for name in await self._bus.stream_names(f"{names.root}.>") if name not in (*first, *plain)]
        return [*others, *first, *others]  # These both make tasks and take results.

    def _messages(self, stream: str) -> AsyncGenerator[Stored]:
        names = self._deployment.names
        read = reader.step if stream in (names.task_stream, names.answer_stream) else reader.read
        return read(self._bus, stream, f"{names.root}.>")

    async def _follow(self, names: set[str]) -> None:
        while names := names - self._followed:
            self._followed |= names
            self._needed |= names
            inside: set[str] = set()

            async def look_into(name: str, found: set[str] = inside) -> None:
                found.update(filter(self._by_name.__contains__, await self._inside(name)))

            await each(look_into, names, at_once=4)
            names = inside

    async def _inside(self, name: str) -> Iterable[str]:
        """The objects to look into next. A snapshot's packs hold only the content of files, and are not read."""
        for space in self._by_name[name]:
            try:
                data = await self._deployment.blobs.get(space, name, _MAX_OBJECT_BYTES)
            except DamagedError as error:
                log.info("%s", error)  # As when another prune has just swept it.
                continue
            try:
                layer = layers.decode(name, data)
            except (DamagedError, RecursionError):
                return named_in(data)
            self._needed.update(filter(self._by_name.__contains__, layer.sizes))
            return layer.below
        return ()

    async def _remove(self, listed: Listed) -> bool:
        stream = self._stream(listed.space)
        await self._bus.purge(stream, listed.subject, listed.seq)
        if await self._bus.last(stream, listed.subject):
            return False
        if listed.chunks:
            await self._bus.purge(stream, listed.chunks, listed.seq)
        return True

    async def _sweep_chunks(self, space: str, dry_run: bool) -> int:
        """Those that no description names: of a writer that died or lost a race, or of a prune that died."""
        stream, bucket = self._stream(space), self._deployment.names.stream(space)
        stored = await self._bus.subject_counts(stream, f"$O.{bucket}.C.>")
        await self._list_bucket(space)
        unfinished = []

        async def sweep(chunks: str) -> None:
            if (last := await self._bus.last(stream, chunks)) and last.at not in self._young:
                unfinished.append(chunks)
                if not dry_run:
                    await self._bus.purge(stream, chunks, last.seq)

        await each(sweep, stored.keys() - {listed.chunks for listed in self._listed.values()})
        return len(unfinished)
