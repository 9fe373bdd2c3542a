"""A tender for each schedule, woken by whatever is stored for it."""

import asyncio
from collections.abc import Iterable
from contextlib import aclosing
from typing import Self

from headrace.actors.scheduler.actor import Clock
from headrace.actors.scheduler.releases import Releases
from headrace.actors.scheduler.tender import Tender
from headrace.actors.scheduler.tries import Tries
from headrace.bus import reader
from headrace.store.deployment import Deployment
from headrace.store.schedules import Records, make_stream, owner


class Roster:
    def __init__(self, deployment: Deployment, clock: Clock, group: asyncio.TaskGroup, tries: Tries) -> None:
        self._deployment = deployment
        self._clock = clock
        self._group = group
        self._tries = tries
        self._releases = Releases(deployment.index)
        self._tenders: dict[tuple[str, str], Tender] = {}

    @classmethod
    async def open(cls, deployment: Deployment, clock: Clock, group: asyncio.TaskGroup, tries: Tries) -> Self:
        await make_stream(deployment)
        info = await deployment.bus.api(f"STREAM.INFO.{deployment.names.schedule_stream}")
        roster = cls(deployment, clock, group, tries)
        group.create_task(roster._listen(info["state"]["last_seq"]))
        return roster

    def tend(self, schedules: Iterable[tuple[str, str]]) -> None:
        """Each is an agent and a name."""
        for key in schedules:
            if key not in self._tenders:
                records = Records(self._deployment, *key)
                self._tenders[key] = Tender(self._deployment, records, self._releases, self._clock)
                self._group.create_task(self._tenders[key].run(self._tries))
            self._tenders[key].stirred.set()

    async def _listen(self, after: int) -> None:
        bus, names = self._deployment.bus, self._deployment.names
        news = reader.scan(bus, names.schedule_stream, names.schedule("*", "*", ">"), after, follow=True)
        async with aclosing(news):
            async for stored in news:
                self.tend([owner(stored.subject)])
