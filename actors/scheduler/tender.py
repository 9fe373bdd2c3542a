"""One schedule's loop: read its ledger, take each firing a step on, decide what is due, and append the change."""

import asyncio
import logging
import math
from contextlib import suppress
from secrets import token_hex

from msgspec.structs import replace

from headrace.actors.scheduler.actor import Clock
from headrace.actors.scheduler.firings import Firings
from headrace.actors.scheduler.releases import Releases
from headrace.actors.scheduler.tries import Tries
from headrace.schedules import deciding
from headrace.store.deployment import Deployment
from headrace.store.schedules import Records, pending

log = logging.getLogger("headrace")

_FIRST_LOOK_SECS = 0.05
_LAST_LOOK_SECS = 5
"""At an unfinished firing's runs. They are also looked at right before each decision."""
_CLOCK_SECS = 1
"""A sleep knows nothing of a wall clock that is set, or of a machine that is suspended."""


class Tender:
    def __init__(self, deployment: Deployment, records: Records, releases: Releases, clock: Clock) -> None:
        self.stirred = asyncio.Event()
        self._records = records
        self._releases = releases
        self._clock = clock
        self._firings = Firings(deployment, records, clock)
        self._due = math.inf
        self._is_busy = False
        self._warned_through = 0.0

    async def run(self, tries: Tries) -> None:
        look_secs = _FIRST_LOOK_SECS
        while True:
            self.stirred.clear()
            await tries.insist(f"The schedule {self._records.name} of {self._records.agent}", self._settle)
            with suppress(TimeoutError):
                async with asyncio.timeout(look_secs if self._is_busy else None):
                    await self._rest()
            look_secs = _FIRST_LOOK_SECS if self.stirred.is_set() else min(1.5 * look_secs, _LAST_LOOK_SECS)

    async def _rest(self) -> None:
        while not self.stirred.is_set() and (secs := self._due - self._clock()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(secs, _CLOCK_SECS) if secs < math.inf else None):
                    await self.stirred.wait()

    async def _settle(self) -> None:
        records = self._records
        while True:
            stored, seq = await records.ledger()
            self._check_clock(stored.through)
            ledger = replace(stored, open=(), closed=())
            for each in stored.open:
                if each.firing.state in deciding.UNFINISHED:
                    ledger = replace(ledger, open=(*ledger.open, await self._firings.advance(each)))
                else:
                    ledger = replace(ledger, closed=(*ledger.closed, await self._firings.close(each)))
            # In this order, or a trigger could be for a schedule that was published in between.
            trigger = await records.next_trigger(ledger.triggered)
            published = await self._releases.current(records.agent, records.name, ledger.through)
            if ledger.open == stored.open:  # A firing that can still move on is no reason to skip another.
                if published:
                    ledger = deciding.by_clock(ledger, published, self._clock())
                if trigger:
                    ledger = deciding.by_trigger(ledger, published, pending(trigger), trigger.seq, self._clock())
            if ledger == replace(stored, closed=()):
                self._due = (published and deciding.next_due(ledger, published)) or math.inf
                self._is_busy = bool(ledger.open)
                return
            salted = tuple(replace(each, salt=each.salt or token_hex(8)) for each in ledger.open)
            await records.change(replace(ledger, open=salted), seq)

    def _check_clock(self, through: float) -> None:
        """Going back would let a scheduler whose clock is still wrong fire the same time again and again."""
        if through > max(self._clock() + deciding.ON_TIME_SECS, self._warned_through):
            self._warned_through = through
            log.error(
                "Schedule %s of %s fires nothing for %.0f s, since a scheduler whose clock was ahead has dealt with "
                "those times. Correct the clocks. To have it fire sooner, rename it.",
                self._records.name,
                self._records.agent,
                through - self._clock(),
            )
