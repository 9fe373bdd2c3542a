"""Picks out the results that name this bridge, and puts each in its channel's line."""

import logging

import msgspec

from headrace import ids
from headrace.bridges.chat.lines import insist
from headrace.bridges.chat.records import Memo, Records, Reply, memo_key
from headrace.bus.driver import Delivery, Queue
from headrace.client import Client
from headrace.errors import UsageError
from headrace.locks import KeyedLock
from headrace.messages.base import FORMAT, encode
from headrace.messages.posts import Destination
from headrace.messages.wire import Result

log = logging.getLogger("headrace")

_WINDOW = 256


class _Addressed(msgspec.Struct):
    reply_to: str | None = None


async def queue(client: Client, records: Records) -> Queue:
    """It starts after the results that were there when the bridge first ran."""
    bus, names, lock = client.deployment.bus, client.deployment.names, KeyedLock()
    latest = await bus.last(names.result_stream, names.results)
    start = await records.first(memo_key("start"), Memo(FORMAT, str(latest.seq if latest else 0)))

    async def handle(delivery: Delivery) -> None:
        try:
            reply_to = msgspec.json.decode(delivery.stored.data, type=_Addressed).reply_to
            if not reply_to or (to := Destination.parse(reply_to)).bridge != records.bridge:
                return
            result = msgspec.json.decode(delivery.stored.data, type=Result)
        except (msgspec.DecodeError, UnicodeError, UsageError) as error:
            log.warning("Result %d cannot be delivered: %s", delivery.stored.seq, error)
            return
        async with lock(to.line):
            await records.add(f"out.{to.line}.result.{_key(to, result)}", Reply(FORMAT, to.place, result))

    name = f"bridge~{records.bridge}"
    return Queue(names.result_stream, name, names.results, handle, insist, _WINDOW, after=int(start.text))


def _key(to: Destination, result: Result) -> str:
    """The messages that steered a turn all get its result, at the same moment of the run. It is posted once."""
    moment = result.result_id.rpartition("-")[2]
    return ids.key(encode([to.place, result.run_id, moment, result.reason, result.response, result.error]).decode())
