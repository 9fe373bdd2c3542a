"""Durable timers. A timer is an order that the server delivers again at its time, so no process holds it."""

import time

from headrace import subjects
from headrace.actors.site import Site
from headrace.bus.queues import Delivery, NotYet
from headrace.messages.entries import Faulted, Wake, Woke

_WINDOW = 256


async def start(site: Site) -> None:
    journal = site.deployment.journal

    async def handle(delivery: Delivery) -> None:
        entry = await journal.decode(delivery.stored)
        assert isinstance(entry.body, Wake)
        if (secs := entry.body.at - time.time()) > 0:
            raise NotYet(secs)
        await journal.push(entry.run, subjects.CLOCK_LANE, Woke(entry.body.timer))

    async def give_up(delivery: Delivery, error: Exception) -> None:
        run, _ = site.deployment.names.run_and_lane(delivery.stored.subject)
        await journal.push(run, subjects.CLOCK_LANE, Faulted(delivery.stored.seq, f"A timer failed: {error}"))

    await site.consume("timers", subjects.WAKE_LANE, handle, give_up, window=_WINDOW)
