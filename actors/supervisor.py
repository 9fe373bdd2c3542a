"""The supervisor: folds each fact into its run, and writes what the run then owes. Any number may run."""

from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial

from headrace import ids, subjects
from headrace.actors import intake
from headrace.actors.driver import Delivery
from headrace.actors.locks import KeyedLock
from headrace.actors.runs import MAX_RUNS, Cached, Runs
from headrace.actors.site import Site
from headrace.errors import DamagedError
from headrace.messages.base import encode
from headrace.messages.entries import Call, Closed, Entry, Rejected, Reported, Started, Submitted
from headrace.messages.live import Stop
from headrace.messages.wire import Usage
from headrace.run.fold import result_of
from headrace.run.state import Ending, Owed, Run
from headrace.store.deployment import Deployment
from headrace.store.results import publish_result

_WINDOW = 256


class Supervisor:
    def __init__(self, deployment: Deployment, runs: Runs) -> None:
        self._deployment = deployment
        self._runs = runs
        self._lock = KeyedLock()
        self._at_rest: OrderedDict[str, int] = OrderedDict()
        """For runs with no turn, their last fact. It spares a read for each late delivery."""

    async def handle(self, delivery: Delivery) -> None:
        run, _ = self._deployment.names.run_and_lane(delivery.stored.subject)
        async with self._lock(run):
            if delivery.stored.seq <= self._at_rest.get(run, 0):
                return
            cached = self._runs.get(run)
            streak, cached.streak = cached.streak, None
            entry = await self._deployment.journal.decode(delivery.stored)
            if streak is delivery.streak or _opens_run(entry):
                self._runs.fold(cached, entry)
            elif entry.seq > cached.run.seq:
                await self._runs.catch_up(cached)
            cached.streak = delivery.streak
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
        if run.turn is None:
            self._runs.drop(run.id)
            self._at_rest[run.id] = run.seq
            if len(self._at_rest) > MAX_RUNS:
                self._at_rest.popitem(last=False)

    async def _write(self, run: Run, owed: Owed) -> Entry | None:
        deployment, body = self._deployment, owed.body
        # Taken before any await: another actor here may fold entries meanwhile, and this must then lose.
        prev = run.tails.get(owed.lane, 0)
        append = partial(
            deployment.journal.append, run.id, owed.lane, body, prev=prev, cause=owed.cause, facts=owed.facts
        )
        if isinstance(body, Call) and body.replay_safe:
            with self._runs.ordering(run.id, body.call) as stored:
                entry = await append(trace=run.trace)
                stored.set_result(entry.seq if entry else None)
            return entry
        if isinstance(body, Reported):
            await publish_result(deployment, body.result)
        entry = await append(trace=run.trace)
        if entry and isinstance(body, Closed):
            await self._stop(run.id, owed.lane, body.call)
        return entry

    async def _stop(self, run: str, lane: str, call: str) -> None:
        _, role, pool, _ = lane.split(".")
        await self._deployment.bus.send(self._deployment.names.stop(role, pool), encode(Stop(run, call)))

    async def _close_calls(self, run: str) -> None:
        """With no fold to say which are open, the latest order for each lane does."""
        journal = self._deployment.journal
        latest: dict[str, Call] = {}
        with suppress(DamagedError):
            async with aclosing(journal.read(run, lane="order.>")) as orders:
                async for entry in orders:
                    if isinstance(entry.body, Call):
                        _, role, pool, _ = entry.lane.split(".")
                        latest[subjects.call_lane(role, pool, entry.body.lane)] = entry.body
        for lane, order in latest.items():
            with suppress(DamagedError):
                last = await journal.last(run, lane)
                if (tail := last.seq if last else 0) == order.after or (last and isinstance(last.body, Started)):
                    await journal.append(run, lane, Closed(order.call), prev=tail)
            await self._stop(run, lane, order.call)

    async def give_up(self, delivery: Delivery, error: Exception) -> None:
        """The run cannot be folded, so fail each of its tasks that has no result."""
        deployment = self._deployment
        run, _ = deployment.names.run_and_lane(delivery.stored.subject)
        reason = "journal_damaged" if isinstance(error, DamagedError) else "internal_error"
        ending = Ending("failed", reason, str(error) if isinstance(error, DamagedError) else repr(error))
        async with self._lock(run), aclosing(deployment.journal.read(run, lane=subjects.INBOX_LANE)) as inbox:
            self._runs.drop(run)
            await self._close_calls(run)
            with suppress(DamagedError):
                async for entry in inbox:
                    if isinstance(task := entry.body, Submitted | Rejected):
                        lane = subjects.result_lane(ids.key(task.task_id))
                        if not await deployment.journal.tail(run, lane):
                            result = result_of(Run(run), task, ending, Usage())
                            await publish_result(deployment, result)
                            await deployment.journal.append(run, lane, Reported(result), prev=0)


def _opens_run(entry: Entry) -> bool:
    return entry.lane == subjects.INBOX_LANE and not entry.prev


@asynccontextmanager
async def start(site: Site) -> AsyncIterator[None]:
    supervisor = Supervisor(site.deployment, site.runs)
    await site.consume("supervisor", subjects.FACT_LANES, supervisor.handle, supervisor.give_up, window=_WINDOW)
    if not site.options.only_run:
        await site.driver.consume([intake.queue(site.deployment)])
    yield
