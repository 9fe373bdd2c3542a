"""The worker's half of the call protocol: claim a call, do it, and store its one outcome.

Every append is conditional on the lane's last sequence. So of two workers with the same order one claims
it, and a worker that was superseded or cancelled cannot store anything.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from secrets import token_hex
from time import monotonic, time
from typing import TYPE_CHECKING

import msgspec
from nats.aio.msg import Msg

from headrace import subjects
from headrace.actors.live import LiveText
from headrace.actors.nested import Nested
from headrace.actors.site import Site
from headrace.bus.queues import Delivery
from headrace.errors import HeadraceError, NewerFormatError, UnavailableError
from headrace.messages.entries import Call, Closed, Entry, Failed, Faulted, Outcome, Placed, Started, Unknown
from headrace.messages.live import Stop

if TYPE_CHECKING:
    from headrace.actors.executor.routing import Router
    from headrace.telemetry.records import CallRecord

log = logging.getLogger("headrace")

_UNOBSERVED = nullcontext()
_WATCH_SECS = 0.5
_LOOK_SECS = 3
"""How often a long call looks at its lane, in case it missed the message that it was closed."""


@dataclass(frozen=True, slots=True)
class Job:
    """One call, as its worker gets it."""

    run: str
    order: Call
    live: LiveText
    nested: Nested
    record: "CallRecord | None" = None
    """For traces and metrics, if either is on."""


Perform = Callable[[Job], Awaitable[Outcome]]
"""Does the call. It is cancelled when the call is closed, and must then stop what it started."""


@dataclass(slots=True)
class _Attempt:
    entry: Entry
    order: Call
    lane: str
    tail: int
    """The lane's last sequence for as long as this attempt is the one that counts."""
    looked_at: float
    scope: asyncio.Timeout | None = None
    stopped: bool = False
    record: "CallRecord | None" = None

    def stop(self) -> None:
        if self.scope and not self.stopped:
            self.scope.reschedule(0)
        self.stopped = True


class Worker:
    def __init__(self, site: Site, role: subjects.Role, perform: Perform, router: "Router | None") -> None:
        self._site = site
        self._journal = site.deployment.journal
        self._role = role
        self._pool = site.options.pools.of(role)
        self._perform = perform
        self._router = router
        self._attempts: dict[tuple[str, str], _Attempt] = {}

    async def take(
        self, target: str, *, window: int, idle_secs: float = 0, room: Callable[[], int] | None = None
    ) -> None:
        """Serve the pool's orders for `target`, which may be `*`."""
        name = subjects.call_consumer(self._role, self._pool, target)
        lanes = subjects.order_lane(self._role, self._pool, target)
        await self._site.consume(
            name, lanes, self._handle, self._give_up, window=window, idle_secs=idle_secs, exclusive=True, room=room
        )

    def stop_calls(self) -> None:
        for attempt in self._attempts.values():
            attempt.stop()

    async def _handle(self, delivery: Delivery) -> None:
        entry = await self._journal.decode(delivery.stored)
        order = entry.body
        if not isinstance(order, Call):
            raise HeadraceError(f"Expected a call on {entry.lane}, and got {type(order).__name__}.")
        async with self._router.serving(delivery, entry) if self._router else nullcontext():
            await self._serve(delivery, entry, order)

    async def _serve(self, delivery: Delivery, entry: Entry, order: Call) -> None:
        lane = subjects.call_lane(self._role, self._pool, order.lane)
        # After a freeze, a superseded command may still run in the workspace that this order is about to use.
        for earlier in self._attempts.values() if self._router else ():
            if (earlier.entry.run, earlier.lane) == (entry.run, lane) and earlier.tail < order.after:
                earlier.stop()
        attempt = self._attempts[entry.run, order.call] = _Attempt(entry, order, lane, order.after, monotonic())
        try:
            if order.replay_safe:
                fresh = await self._site.runs.just_ordered(entry, order.call) and delivery.first
                if fresh or await self._is_open(attempt):
                    with self._observed(attempt) as attempt.record:
                        await self._do(attempt)
            elif await self._claim(attempt, delivery):
                with self._observed(attempt) as attempt.record:
                    await self._do(attempt)
        finally:
            self._attempts.pop((entry.run, order.call), None)

    def _observed(
        self, attempt: _Attempt, claimed_at: float | None = None
    ) -> "AbstractContextManager[CallRecord | None]":
        if observer := self._site.observer:
            return observer.call(attempt.entry, attempt.order, self._role, self._pool, claimed_at)
        return _UNOBSERVED

    async def _claim(self, attempt: _Attempt, delivery: Delivery) -> bool:
        claim = Started(attempt.order.call, token_hex(6))
        last = await self._append(attempt, claim)
        while last is None:
            last = await self._journal.last(attempt.entry.run, attempt.lane)
            if last is None and await self._journal.pruned(attempt.entry.run):
                return False
            if last is None or last.seq <= attempt.tail:
                last = await self._append(attempt, claim)  # The write in the way came to nothing.
        if not isinstance(last.body, Started) or last.body.call != claim.call:
            return False
        if not attempt.tail and await self._journal.pruned(attempt.entry.run):  # A prune leaves the lane as if new.
            return False
        attempt.tail = last.seq
        if last.body.nonce != claim.nonce:
            if self._router:
                await self._router.leave_to(last.body.home, delivery, attempt.entry)
            with self._observed(attempt, last.at) as attempt.record:
                await self._commit(attempt, Unknown(claim.call))
        return last.body.nonce == claim.nonce

    async def _do(self, attempt: _Attempt) -> None:
        order, deployment = attempt.order, self._site.deployment
        outcome: Outcome | None = None
        live = LiveText(deployment.bus, deployment.names, attempt.entry.run, order.call, self._role)
        nested = Nested(deployment, attempt.entry, order.call, self._role, self._pool)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as attempt.scope:
                    if not attempt.stopped:
                        outcome = await self._outcome(Job(attempt.entry.run, order, live, nested, attempt.record))
        finally:
            attempt.scope = None
            await live.close()
        if isinstance(outcome, Closed):  # Only the lane says whether it is.
            outcome = None
        if outcome is None and order.replay_safe:
            if await self._is_open(attempt):
                raise UnavailableError(f"Call {order.call} was stopped while the server was out of reach.")
            return
        try:
            await self._commit(attempt, outcome or Unknown(order.call))
        except UnavailableError:
            raise
        except Exception as error:  # Doing the call again would only cost again.
            await self._commit(attempt, Failed(order.call, "internal_error", f"Its outcome cannot be stored: {error}"))

    async def _outcome(self, job: Job) -> Outcome:
        try:
            return await self._perform(job)
        except (NewerFormatError, UnavailableError):
            raise
        except Exception as error:
            log.error("Call %s of run %s failed", job.order.call, job.run, exc_info=error)
            return Failed(job.order.call, "internal_error", f"The {self._role} actor failed: {error!r}")

    async def _commit(self, attempt: _Attempt, outcome: Outcome) -> None:
        if record := attempt.record:
            record.outcome, record.ended_at = outcome, time()
        while not (stored := await self._append(attempt, outcome)) and await self._is_open(attempt):
            pass
        if record:
            record.stored = stored is not None

    async def _append(self, attempt: _Attempt, fact: Started | Outcome) -> Entry | None:
        entry = attempt.entry
        if self._router and isinstance(fact, Placed):
            fact = msgspec.structs.replace(fact, home=self._router.home, executor=self._router.name)
        return await self._journal.append(
            entry.run, attempt.lane, fact, prev=attempt.tail, cause=entry.seq, trace=entry.trace
        )

    async def _is_open(self, attempt: _Attempt) -> bool:
        """A server that has just lost the lead can answer from the past, which proves nothing."""
        tail = await self._journal.tail(attempt.entry.run, attempt.lane)
        return tail <= attempt.tail if tail else not await self._journal.pruned(attempt.entry.run)

    async def _give_up(self, delivery: Delivery, error: Exception) -> None:
        run, _ = self._site.deployment.names.run_and_lane(delivery.stored.subject)
        fault = Faulted(delivery.stored.seq, f"The {self._role} actor could not take an order: {error}")
        await self._journal.push(run, subjects.fault_lane(self._role, self._pool), fault)

    async def _on_stop(self, message: Msg) -> None:
        if message.reply:  # Someone asks whether the pool has a worker.
            await self._site.deployment.bus.send(message.reply)
        with suppress(msgspec.DecodeError):
            stop = msgspec.json.decode(message.data, type=Stop)
            if attempt := self._attempts.get((stop.run, stop.call)):
                attempt.stop()
                if attempt.record:
                    attempt.record.cancelled = True

    async def _look(self, attempt: _Attempt) -> None:
        try:
            async with asyncio.timeout(_LOOK_SECS):
                if not await self._is_open(attempt):
                    attempt.stop()
            attempt.looked_at = monotonic()
        except (TimeoutError, HeadraceError):
            if monotonic() - attempt.looked_at > self._site.options.cut_off_secs:
                attempt.stop()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECS)
            due = monotonic() - _LOOK_SECS
            running = [attempt for attempt in self._attempts.values() if attempt.scope and attempt.looked_at < due]
            await asyncio.gather(*map(self._look, running))


@asynccontextmanager
async def open_worker(
    site: Site, role: subjects.Role, perform: Perform, *, router: "Router | None" = None
) -> AsyncIterator[Worker]:
    """Executors have a `router`, since it matters which of them serves a run."""
    worker = Worker(site, role, perform, router)
    bus = site.deployment.bus
    stops = await bus.connection.subscribe(site.deployment.names.stop(role, worker._pool), cb=worker._on_stop)
    watcher = asyncio.create_task(worker._watch())
    try:
        yield worker
    finally:
        watcher.cancel()
        await bus.unsubscribe(stops)
