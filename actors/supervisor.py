"""The supervisor: folds each fact into its run, and writes what the run then owes. Any number may run."""

import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from headrace import subjects
from headrace.actors import answers, intake, sending, timers
from headrace.actors.abandon import abandon
from headrace.actors.runs import MAX_RUNS, Cached, Runs
from headrace.actors.site import Site
from headrace.bus.queues import Delivery, NotYet
from headrace.errors import DamagedError, PrunedError
from headrace.locks import KeyedLock
from headrace.messages.entries import Call, Closed, Entry
from headrace.run.state import Owed, Run
from headrace.store.deployment import Deployment
from headrace.store.journal import is_pruned

if TYPE_CHECKING:
    from headrace.telemetry.observer import Observer

_WINDOW = 256
_PROMPT_SECS = 1
_BEHIND_SECS = 0.5
_LATE_SECS = 5


class Supervisor:
    def __init__(self, deployment: Deployment, runs: Runs, observer: "Observer | None" = None) -> None:
        self._observer = observer
        self._deployment = deployment
        self._runs = runs
        self._lock = KeyedLock()
        self._since = time.time()
        self._at_rest: OrderedDict[str, int] = OrderedDict()
        """For runs that have no turn or are waiting, their last fact. It spares a read for each late delivery."""

    async def handle(self, delivery: Delivery) -> None:
        if not self._deployment.names.is_entry(delivery.stored.subject):
            return
        run, _ = self._deployment.names.run_and_lane(delivery.stored.subject)
        if self._observer and delivery.first:
            self._observer.waited("supervisor", delivery.stored.at)
        if is_pruned(delivery.stored):
            self._runs.drop(run)
            return
        try:
            await self._handle(run, delivery)
        except (DamagedError, PrunedError):
            if not await self._deployment.journal.seal(run):
                raise
            self._runs.drop(run)

    async def _handle(self, run: str, delivery: Delivery) -> None:
        async with self._lock(run):
            if delivery.stored.seq <= self._at_rest.get(run, 0):
                return
            cached = self._runs.get(run)
            streak, cached.streak = cached.streak, None
            entry = await self._deployment.journal.decode(delivery.stored)
            if streak is delivery.streak:
                self._runs.fold(cached, entry)
            elif entry.lane == subjects.INBOX_LANE and not entry.prev:
                self._runs.fold(cached, entry)
                cached.read_through = max(cached.read_through, entry.seq)
                # A run's first fact needs no read. But if it has lain for a while, the run may be cancelled by now.
                if entry.at < max(self._since, time.time() - _PROMPT_SECS):
                    await self._runs.catch_up(cached)
            elif entry.seq > cached.run.seq:
                await self._runs.catch_up(cached)
                if entry.seq > cached.read_through:
                    raise NotYet(_BEHIND_SECS)  # A server that has just lost the lead answered from the past.
            cached.streak = delivery.streak
            # After a freeze, what is cached may be all that is left of the run.
            if cached.run.owed and entry.at < time.time() - _LATE_SECS and await self._deployment.journal.seal(run):
                raise PrunedError(run)
            await self._settle(cached)

    async def settle(self, run: str) -> None:
        """Write what the run owes now, with no delivery."""
        async with self._lock(run):
            cached = self._runs.get(run)
            await self._runs.catch_up(cached)
            await self._settle(cached)

    async def _settle(self, cached: Cached) -> None:
        run = cached.run
        while run.owed:
            entry = await self._write(run, next(iter(run.owed.values())))
            if entry and not isinstance(entry.body, Closed):
                self._runs.fold(cached, entry)
            else:  # Lost a race, or wrote a fact, which has its place among other writers' facts.
                await self._runs.catch_up(cached)
        if run.at_rest:
            self._runs.drop(run.id)
            self._at_rest[run.id] = run.seq
            if len(self._at_rest) > MAX_RUNS:
                self._at_rest.popitem(last=False)

    async def _write(self, run: Run, owed: Owed) -> Entry | None:
        deployment, body = self._deployment, owed.body
        # Taken before any await: another actor here may fold entries meanwhile, and this must then lose.
        prev = run.tails.get(owed.lane, 0)
        trace = self._observer.trace_of(run, owed) if self._observer else None
        append = partial(
            deployment.journal.append, run.id, owed.lane, body, prev=prev, cause=owed.cause, facts=owed.facts
        )
        if isinstance(body, Call) and body.replay_safe:
            with self._runs.ordering(run.id, body.call) as stored:
                entry = await append(trace=trace)
                stored.set_result(entry.seq if entry else None)
            return entry
        await sending.before(deployment, body, trace)
        entry = await append(trace=trace)
        if entry and self._observer:
            self._observer.wrote(run, owed)
        if entry and isinstance(body, Closed):
            await sending.stop(deployment, run.id, owed.lane, body.call)
        return entry

    async def give_up(self, delivery: Delivery, error: Exception) -> None:
        run, _ = self._deployment.names.run_and_lane(delivery.stored.subject)
        async with self._lock(run):
            self._runs.drop(run)
            if not await self._deployment.journal.seal(run):
                await abandon(self._deployment, run, error, self._observer)


@asynccontextmanager
async def start(site: Site) -> AsyncIterator[None]:
    supervisor = Supervisor(site.deployment, site.runs, site.observer)
    await site.consume("supervisor", subjects.FACT_LANES, supervisor.handle, supervisor.give_up, window=_WINDOW)
    await timers.start(site)
    if not site.options.only_run:
        await site.driver.consume([intake.queue(site.deployment, site.options.data), answers.queue(site.deployment)])
    yield
