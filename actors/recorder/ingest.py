"""Bringing the file up to the streams, a batch at a time.

The cursors are committed with the rows, so nothing is acknowledged and nothing is kept on the server. A run that is
not in memory is folded again from its start, and what that gives for entries before the cursor is dropped.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field

import msgspec
from msgspec import structs

from headrace import ids
from headrace.actors.recorder import cuts, streams
from headrace.actors.recorder.file import RecordsFile
from headrace.actors.recorder.projection import Projection
from headrace.actors.recorder.streams import Head
from headrace.bus import reader
from headrace.bus.jetstream import Stored
from headrace.errors import HeadraceError, SetupError
from headrace.messages.base import encode
from headrace.store.deployment import Deployment
from headrace.store.journal import is_pruned
from headrace.store.records import wire
from headrace.store.records.tables import Row
from headrace.store.records.wire import Cursor

log = logging.getLogger("headrace")

BATCH_ENTRIES = 10_000
_BATCH_BYTES = 8 << 20
_KEPT_BYTES = 32 << 20
"""Of the journals of runs in progress, whose folds stay in memory between batches."""
_SLICE_ENTRIES = 64
"""Other actors get the event loop after this many."""


@dataclass(slots=True)
class _Batch:
    runs: defaultdict[str, list[Stored]] = field(default_factory=lambda: defaultdict(list))
    entries: int = 0
    size_bytes: int = 0
    forget: list[str] = field(default_factory=list)


class Ingest:
    """For one caller at a time."""

    def __init__(self, deployment: Deployment, file: RecordsFile, batch_entries: int = BATCH_ENTRIES) -> None:
        self._deployment = deployment
        self._file = file
        self._batch_entries = batch_entries
        self._committed: dict[int, Cursor] = {}
        self._kept: dict[str, Projection] = {}
        """Each is as of `_committed`."""
        self._folded = 0

    async def backlog(self) -> int:
        """About how many entries have come or gone since the last catch-up. DuckDB is not asked."""
        total = 0
        for shard, head in enumerate(await streams.heads(self._deployment)):
            cursor = self._committed.get(shard) or Cursor("")
            total += abs(head.seq - cursor.seq) + abs(head.removed - cursor.removed)
        return total

    def rest(self) -> None:
        self._kept.clear()

    async def catch_up(self) -> None:
        """Record all that is stored now."""
        stored, heads = await asyncio.gather(
            self._file.perform(wire.GetCursors(), start=True), streams.heads(self._deployment)
        )
        cursors = msgspec.json.decode(stored, type=dict[int, Cursor])
        if cursors != self._committed:
            self._kept.clear()
            self._committed = dict(cursors)
        try:
            await self._record(cursors, heads)
        except BaseException:
            self._kept.clear()
            raise

    async def _record(self, cursors: dict[int, Cursor], heads: list[Head]) -> None:
        names, batch = self._deployment.names, _Batch()
        await self._forget_the_lost(cursors, heads, batch)
        for shard, head in enumerate(heads):
            async with aclosing(self._read(shard, names.entries(shard), cursors[shard].seq, head.seq)) as entries:
                async for stored in entries:
                    run = names.run_and_lane(stored.subject)[0]
                    if is_pruned(stored):
                        batch.forget.append(run)
                        batch.runs.pop(run, None)
                        self._kept.pop(run, None)
                    elif ids.is_run_id(run) and names.shard(run) == shard:
                        batch.runs[run].append(stored)
                    batch.entries += 1
                    batch.size_bytes += len(stored.data)
                    cursors[shard] = Cursor(head.created, stored.seq, stored.at, head.removed)
                    if batch.entries >= self._batch_entries or batch.size_bytes >= _BATCH_BYTES:
                        await self._commit(cursors, batch)
                        batch = _Batch()
            if cursors[shard].seq < head.seq:  # Its last entries were removed.
                cursors[shard] = structs.replace(cursors[shard], seq=head.seq)
        if cursors != self._committed or batch.forget:
            await self._commit(cursors, batch)

    async def _forget_the_lost(self, cursors: dict[int, Cursor], heads: list[Head], batch: _Batch) -> None:
        """The file follows the streams, so whoever removes a run from them need not tell any recorder."""
        deployment = self._deployment
        if len(cursors) not in (0, len(heads)):
            batch.forget += await self._count_entries(None)
            cursors.clear()
        known = [streams.continues(deployment, shard, cursor, heads[shard]) for shard, cursor in cursors.items()]
        continued = dict(zip(cursors, await asyncio.gather(*known), strict=True))
        recorded: dict[str, int] | None = None
        for shard, head in enumerate(heads):
            if shard in cursors and not (continued[shard] and cursors[shard].removed == head.removed):
                recorded = await self._count_entries(None) if recorded is None else recorded
                left = await streams.count_entries(deployment, shard) if continued[shard] else {}
                for run, entries in recorded.items():
                    if deployment.names.shard(run) == shard and left.get(run, 0) < entries:
                        batch.forget.append(run)
                        if run in left:
                            batch.runs[run] = []
            cursor = cursors[shard] if continued.get(shard) else Cursor(head.created)
            cursors[shard] = structs.replace(cursor, removed=head.removed)
            if not continued.get(shard):
                self._committed.pop(shard, None)
        for run in batch.forget:
            self._kept.pop(run, None)

    async def _commit(self, cursors: dict[int, Cursor], batch: _Batch) -> None:
        forget, resumed = set(batch.forget), [run for run in batch.runs if run in self._kept]
        recorded = await self._count_entries([run for run in batch.runs if run not in self._kept])
        rows: defaultdict[str, list[Row]] = defaultdict(list)
        for run, entries in batch.runs.items():
            projection = self._kept.pop(run, None) or Projection(run)
            if run in recorded:
                await self._fold_again(projection)
                if projection.entries == recorded[run] and run not in forget:
                    projection.settled.clear()
                    resumed.append(run)
                else:
                    forget.add(run)
            for stored in entries:
                await self._fold(projection, stored)
            for row in (*projection.settled, *projection.unsettled()) if projection.entries else ():
                rows[row.table].append(row)
            projection.settled.clear()
            if not projection.at_rest:
                self._kept[run] = projection
        tables = {table: encode(each) for table, each in rows.items()}
        await self._file.perform(wire.Commit(cursors, sorted(forget), resumed, tables))
        self._committed = dict(cursors)
        excess = sum(projection.size_bytes for projection in self._kept.values()) - _KEPT_BYTES
        while excess > 0:
            excess -= self._kept.pop(next(iter(self._kept))).size_bytes

    async def _fold_again(self, projection: Projection) -> None:
        names, run = self._deployment.names, projection.run.id
        if cursor := self._committed.get(names.shard(run)):
            async with aclosing(self._read(names.shard(run), names.entry(run), 0, cursor.seq)) as entries:
                async for stored in entries:
                    await self._fold(projection, stored)

    async def _fold(self, projection: Projection, stored: Stored) -> None:
        self._folded += 1
        if not self._folded % _SLICE_ENTRIES:
            await asyncio.sleep(0)
        projection.count(stored.at)
        if projection.problem:
            return
        try:
            projection.add(await self._deployment.journal.decode(stored))
        except SetupError:  # The server's trouble, and not this entry's.
            raise
        except Exception as error:
            why = str(error) if isinstance(error, HeadraceError) else f"Entry {stored.seq} cannot be used: {error!r}"
            projection.problem = cuts.start(why)
            log.info("Run %s is recorded only in part. %s", projection.run.id, why)

    async def _read(self, shard: int, subject: str, after: int, until: int) -> AsyncGenerator[Stored]:
        if after >= until:
            return
        stream = self._deployment.names.run_stream(shard)
        async with aclosing(reader.read(self._deployment.bus, stream, subject, after)) as entries:
            async for stored in entries:
                if stored.seq <= until:
                    yield stored
                if stored.seq >= until:
                    return

    async def _count_entries(self, runs: list[str] | None) -> dict[str, int]:
        if runs == []:
            return {}
        return msgspec.json.decode(await self._file.perform(wire.CountEntries(runs)), type=dict[str, int])
