"""Each run's entries, which serve at once as its history, its work queue and its activity feed."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Final

import msgspec

from headrace.bus import reader
from headrace.bus.jetstream import Bus, Stored
from headrace.errors import DamagedError, NewerFormatError, PrunedError
from headrace.messages.base import FORMAT, decode_stored, encode
from headrace.messages.entries import Body, Entry, Envelope, Fact, Faulted
from headrace.messages.retention import Pruned
from headrace.run.lanes import fits_executor
from headrace.store.blobs import MAX_INLINE_BYTES, Blobs
from headrace.subjects import (
    EXECUTOR_FACTS,
    FATE_LANE,
    INBOX_LANE,
    OUTPUTS,
    WAKE_LANE,
    Subjects,
    bucket_space,
    role_and_pool,
)

_MAX_ENTRY_BYTES = 256 << 20
_PRUNED = re.compile(rb'\{"v":\d+,"body":\{"type":"pruned"')
_envelopes = msgspec.json.Decoder(Envelope)


class Journal:
    def __init__(self, bus: Bus, names: Subjects, blobs: Blobs) -> None:
        self._bus = bus
        self._names = names
        self._blobs = blobs

    @property
    def is_readable(self) -> bool:
        """A submitter's or an executor's key reads only the last entry of some lanes."""
        return self._bus.may_read(self._names.run_stream(0))

    @property
    def takes_orders(self) -> bool:
        """Whether this key may do a supervisor's work."""
        return self._bus.may(self._names.entries(0, lane=WAKE_LANE))

    async def append(
        self,
        run: str,
        lane: str,
        body: Body,
        *,
        prev: int,
        cause: int = 0,
        facts: int = 0,
        trace: str | None = None,
    ) -> Entry | None:
        """Store `body` if `prev` is the lane's last sequence. None means: read, and decide again."""
        envelope = Envelope(FORMAT, prev, cause, facts, trace, body)
        data = encode(envelope)
        size = len(data)
        if size > MAX_INLINE_BYTES:
            blob = await self._blobs.put(_space(lane), data)
            data = encode(msgspec.structs.replace(envelope, body=None, blob=blob))
        seq = await self._bus.append(self._names.entry(run, lane), data, prev)
        return None if seq is None else Entry(run, lane, seq, body, prev, facts, trace, size_bytes=size)

    async def push(self, run: str, lane: str, fact: Fact, *, trace: str | None = None) -> None:
        """Store a fact at the end of a lane, at least once. The fold must take a repeat as nothing."""
        prev = 0
        while not await self.append(run, lane, fact, prev=prev, trace=trace):
            last = await self._bus.last(self._stream(run), self._names.entry(run, lane))
            if last and is_pruned(last):
                raise PrunedError(run)
            prev = last.seq if last else 0

    async def seal(self, run: str) -> Pruned | None:
        """Set from the moment that the run takes no more tasks, because it is being pruned."""
        return await self._pruned_on(run, INBOX_LANE)

    async def pruned(self, run: str) -> Pruned | None:
        """Set a moment later, and before any entry is removed. Every key can ask this."""
        return await self._pruned_on(run, FATE_LANE)

    async def _pruned_on(self, run: str, lane: str) -> Pruned | None:
        stored = await self._bus.last(self._stream(run), self._names.entry(run, lane))
        body = (await self.decode(stored)).body if stored and is_pruned(stored) else None
        return body if isinstance(body, Pruned) else None

    async def tail(self, run: str, lane: str) -> int:
        """The lane's last sequence."""
        stored = await self._bus.last(self._stream(run), self._names.entry(run, lane))
        return stored.seq if stored else 0

    async def last(self, run: str, lane: str) -> Entry | None:
        stored = await self._bus.last(self._stream(run), self._names.entry(run, lane))
        return stored and await self.decode(stored)

    async def first(self, run: str, lane: str) -> Entry | None:
        stored = await self._bus.next(self._stream(run), self._names.entry(run, lane), 0)
        return stored and await self.decode(stored)

    async def read(self, run: str, after: int = 0, lane: str = ">") -> AsyncGenerator[Entry]:
        async with aclosing(reader.read(self._bus, self._stream(run), self._names.entry(run, lane), after)) as all_:
            async for stored in all_:
                yield await self.decode(stored)

    async def decode(self, stored: Stored) -> Entry:
        """Nothing that an executor's key can store makes this raise, or passes for another role's fact."""
        run, lane = self._names.run_and_lane(stored.subject)
        if not lane.startswith(EXECUTOR_FACTS):
            return await self._decode(stored, run, lane)
        try:
            entry = await self._decode(stored, run, lane)
            if not (fits_executor(entry.body) and self._names.is_entry(stored.subject)):
                raise DamagedError(f"Entry {stored.seq} of run {run} is not one that an executor may write.")
        except (DamagedError, NewerFormatError, UnicodeError) as error:
            flaw: Final = "newer" if isinstance(error, NewerFormatError) else "damaged"
            return Entry(run, lane, stored.seq, Faulted(0, str(error)), at=stored.at, flaw=flaw)
        return entry

    async def _decode(self, stored: Stored, run: str, lane: str) -> Entry:
        what = f"Entry {stored.seq} of run {run}"
        data = stored.data
        envelope = decode_stored(data, _envelopes, what)
        if envelope.blob:
            data = await self._blobs.get(_space(lane), envelope.blob, _MAX_ENTRY_BYTES)
            envelope = decode_stored(data, _envelopes, what)
        if envelope.body is None:
            raise DamagedError(f"{what} has no body. Restore the stream from a backup.")
        return Entry(
            run,
            lane,
            stored.seq,
            envelope.body,
            envelope.prev,
            envelope.facts,
            envelope.trace,
            stored.at,
            len(data),
        )

    def _stream(self, run: str) -> str:
        return self._names.run_stream(self._names.shard(run))


def is_pruned(stored: Stored) -> bool:
    """Whether it is a `Pruned`, without the cost or the errors of decoding it."""
    return bool(_PRUNED.match(stored.data)) and stored.subject.endswith((INBOX_LANE, FATE_LANE))


def _space(lane: str) -> str:
    return OUTPUTS if lane.startswith("order.client.") else bucket_space(*role_and_pool(lane))
