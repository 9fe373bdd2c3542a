"""Picks out the results that name this bridge, and puts each in its channel's line, in the order of their stream."""

import asyncio
import logging
from contextlib import aclosing

import msgspec

from headrace import ids
from headrace.bridges.chat.lines import insist
from headrace.bridges.chat.records import Memo, Records, Reply, memo_key
from headrace.bus import reader
from headrace.bus.jetstream import Stored
from headrace.bus.queues import Delivery, Queue
from headrace.client import Client
from headrace.errors import UsageError
from headrace.messages.base import FORMAT, encode
from headrace.messages.posts import Destination
from headrace.messages.wire import Result

log = logging.getLogger("headrace")

_WINDOW = 256


class _Addressed(msgspec.Struct):
    reply_to: str | None = None


class Sorter:
    def __init__(self, client: Client, records: Records) -> None:
        self._bus = client.deployment.bus
        self._names = client.deployment.names
        self._records = records
        self._consumer = f"bridge~{records.bridge}"
        self._lock = asyncio.Lock()
        self._sorted = 0
        """Every result up to this sequence is dealt with."""
        self._streak: object = None

    async def queue(self) -> Queue:
        """It starts after the results that were there when the bridge first ran."""
        stream, subject = self._names.result_stream, self._names.results
        latest = await self._bus.last(stream, subject)
        start = await self._records.first(memo_key("start"), Memo(FORMAT, str(latest.seq if latest else 0)))
        self._sorted = int(start.text)
        return Queue(stream, self._consumer, subject, self._handle, insist, _WINDOW, after=self._sorted)

    async def _handle(self, delivery: Delivery) -> None:
        async with self._lock:
            streak, self._streak = self._streak, None
            if delivery.stored.seq > self._sorted:
                if delivery.streak is not streak:
                    await self._catch_up(delivery.stored.seq)
                await self._sort(delivery.stored)
            self._streak = delivery.streak

    async def _catch_up(self, before: int) -> None:
        """Another replica got the results in between, and may have died with them. They must not be overtaken."""
        stream = self._names.result_stream
        consumer = await self._bus.api(f"CONSUMER.INFO.{stream}.{self._consumer}")
        after = max(self._sorted, consumer["ack_floor"]["stream_seq"])
        if after + 1 < before:
            async with aclosing(reader.read(self._bus, stream, self._names.results, after)) as results:
                async for stored in results:
                    if stored.seq >= before:
                        break
                    await self._sort(stored)

    async def _sort(self, stored: Stored) -> None:
        try:
            reply_to = msgspec.json.decode(stored.data, type=_Addressed).reply_to
            if reply_to and (to := Destination.parse(reply_to)).bridge == self._records.bridge:
                result = msgspec.json.decode(stored.data, type=Result)
                await self._records.add(f"out.{to.line}.result.{_key(to, result)}", Reply(FORMAT, to.place, result))
        except (msgspec.DecodeError, UnicodeError, UsageError) as error:
            log.warning("Result %d cannot be delivered: %s", stored.seq, error)
        self._sorted = stored.seq


def _key(to: Destination, result: Result) -> str:
    """The messages that steered a turn all get its result, at the same moment of the run. It is posted once."""
    moment = result.result_id.rpartition("-")[2]
    return ids.key(encode([to.place, result.run_id, moment, result.reason, result.response, result.error]).decode())
