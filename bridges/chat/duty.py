"""Leaving a job to one replica."""

import asyncio
from collections.abc import Callable, Coroutine

from headrace.bridges.chat.hearing import background
from headrace.bridges.chat.lines import insist
from headrace.bridges.chat.records import Memo, Records, memo_key
from headrace.bridges.hosting import Host
from headrace.bus.queues import Delivery, NotYet, Queue
from headrace.messages.base import FORMAT


async def on_one_replica(host: Host, name: str, work: Callable[[], Coroutine[object, object, None]]) -> None:
    """Have one replica of the connected bridge `name` do `work`. If that returns, or the replica dies, any goes on.

    The job is a message that is never acknowledged, so it stays with whoever keeps its lease. A replica that was
    frozen can overlap with its successor until one of the two returns.
    """

    async def hold(delivery: Delivery) -> None:
        async with background(work()) as working, background(host.driver.draining.wait()) as draining:
            done, _ = await asyncio.wait([working, draining], return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
        raise NotYet(0.1)

    records, key = Records(host.client, name), memo_key("duty")
    await records.add(key, Memo(FORMAT))
    await host.driver.consume([Queue(records.stream, "duty", records.subject(key), hold, insist, 1, exclusive=True)])
