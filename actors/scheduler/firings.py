"""Carrying out what a ledger has decided. Several schedulers may take the same step, and each is safe to repeat."""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from headrace import ids
from headrace.actors.scheduler.actor import Clock
from headrace.client import posts, results
from headrace.errors import DamagedError, PrunedError, UsageError
from headrace.messages.base import FORMAT, encode
from headrace.messages.posts import Destination
from headrace.messages.revision import Revision
from headrace.messages.schedules import PREPARE_SECS, Dispatch, Firing, FiringState, Open, Prepare, Prepared, Schedule
from headrace.messages.wire import Result, Task
from headrace.schedules import times
from headrace.schedules.deciding import named
from headrace.schedules.tasks import tasks_of
from headrace.store.deployment import Deployment
from headrace.store.schedules import Records

log = logging.getLogger("headrace")

_DETAIL_CHARS = 1000
_HAPPENED = {"skipped": "was skipped", "missed": "was missed", "cancelled": "was cancelled"}


class Firings:
    def __init__(self, deployment: Deployment, records: Records, clock: Clock) -> None:
        self._deployment = deployment
        self._records = records
        self._clock = clock
        self._up_since = clock()

    async def advance(self, held: Open) -> Open:
        return await (self._start if held.firing.state in ("preparing", "starting") else self._look)(held)

    async def close(self, held: Open) -> Firing:
        """Tell of a firing that has ended."""
        firing, records = held.firing, self._records
        schedule = (await self._definition(firing))[1] if firing.revision else None
        when = f"of {times.local(schedule, firing.due):%Y-%m-%d %H:%M %Z}" if schedule else firing.id
        text = f"Schedule {records.name} of {records.agent}: the firing {when} "
        text += f"{_HAPPENED.get(firing.state, firing.state)}. {firing.detail or ''}".rstrip()
        is_fine = firing.state == "completed" and not (firing.task_ids and firing.detail)
        log.log(logging.INFO if is_fine else logging.WARNING, "%s", text)
        if held.notice and schedule and schedule.destination:
            key = f"schedule {records.agent} {records.name} {held.notice}"
            try:
                await posts.post(self._deployment, schedule.destination, text, key, None)
            except UsageError as error:
                log.warning("%s could not be told of that: %s", schedule.destination, error)
                return replace(firing, detail=f"{firing.detail} {schedule.destination} was not told: {error}")
        return firing

    async def _start(self, held: Open) -> Open:
        firing, records = held.firing, self._records
        revision, schedule = await self._definition(firing)
        data = await records.data_of(firing)
        if schedule.prepare:
            prepared = await self._prepared(held, revision, Prepare(FORMAT, records.agent, schedule, firing, data))
        else:
            prepared = Prepared(FORMAT, (Dispatch(schedule.prompt or ""),))
        if prepared is None:
            return held
        if prepared.error:
            return replace(self._ended(held, "failed", prepared.error), notice=firing.id)
        if not prepared.dispatches:
            return self._ended(held, "completed", "`prepare` found nothing to do.")
        expire_secs = revision.config.approval.expire_secs
        tasks = tasks_of(records.agent, schedule, firing, prepared.dispatches, data, expire_secs, held.salt)
        bus, names = self._deployment.bus, self._deployment.names
        queued = [await bus.publish(names.tasks, encode(task), task.task_id) for task in tasks]
        task_ids = tuple(task.task_id for task in tasks)
        firing = replace(firing, state="running", task_ids=task_ids, run_ids=tuple(map(ids.new_run_id, task_ids)))
        return replace(held, firing=replace(firing, detail=await self._unheard(tasks)), queued=max(queued))

    async def _unheard(self, tasks: Sequence[Task]) -> str | None:
        """The work is still done, and its results are in the history."""
        for bridge in sorted({Destination.parse(task.reply_to).bridge for task in tasks if task.reply_to}):
            if await self._deployment.bus.stream_info(self._deployment.names.bridge_stream(bridge)) is None:
                return f"No bridge named {bridge} had ever run here, so it posts no result of this. Start it."
        return None

    async def _prepared(self, held: Open, revision: Revision, order: Prepare) -> Prepared | None:
        records, pool = self._records, revision.config.pools.host
        if prepared := await records.prepared(order.firing.id):
            return prepared
        # After an outage, the hosts that come back with this scheduler get their full time.
        if self._clock() < max(held.decided_at, self._up_since) + PREPARE_SECS:
            await records.order(pool, str(revision.code), order)
            return None
        error = (
            f"`prepare` gave no answer in {PREPARE_SECS} s. It is too slow, or the pool {pool} has no host that was "
            f"started from the folder of revision {order.firing.revision}."
        )
        return await records.settle(order.firing.id, Prepared(FORMAT, error=error))

    async def _look(self, held: Open) -> Open:
        ended: list[Result] = []
        lost = None
        for task_id in held.firing.task_ids:
            marker = await self._deployment.index.marker(task_id)
            try:
                result = await results.latest(self._deployment, marker.run, task_id) if marker else None
            except (PrunedError, DamagedError) as error:
                lost = f"The result of {task_id} is gone. {error}"
                continue
            if result and result.state != "waiting":
                ended.append(result)
            elif result is None and await self._is_lost(task_id, held.queued):
                lost = f"The task {task_id} was withdrawn, or its run was deleted."
            else:
                if result and not result.reply_to and held.firing.state != "waiting":
                    log.warning("Schedule %s: run %s waits for a person.", self._records.name, result.run_id)
                return replace(held, firing=replace(held.firing, state="waiting" if result else "running"))
        held = replace(held, firing=replace(held.firing, run_ids=tuple(result.run_id for result in ended)))
        if lost:
            return replace(self._ended(held, "failed", lost), notice=held.firing.id)
        for state in ("failed", "cancelled"):
            if worst := next((result for result in ended if result.state == state), None):
                return self._ended(held, state, f"Run {worst.run_id}: {worst.error or worst.reason}")
        return self._ended(held, "completed", None)

    async def _is_lost(self, task_id: str, queued: int) -> bool:
        """A task leaves its queue only once it is in a journal, so the queue is read first."""
        deployment, names = self._deployment, self._deployment.names
        oldest = await deployment.bus.next(names.task_stream, names.tasks, 0)
        if oldest and oldest.seq <= queued:
            return False
        marker = await deployment.index.marker(task_id)
        return not (marker and await deployment.journal.tail(marker.run, ">"))

    async def _definition(self, firing: Firing) -> tuple[Revision, Schedule]:
        """As it was when the firing was decided."""
        revision = await self._deployment.index.revision(firing.revision)
        schedule = named(revision.config, self._records.name)
        assert schedule
        return revision, schedule

    def _ended(self, held: Open, state: FiringState, detail: str | None) -> Open:
        detail = " ".join(filter(None, (held.firing.detail, detail)))[:_DETAIL_CHARS] or None
        return replace(held, firing=replace(held.firing, state=state, detail=detail, ended_at=self._clock()))
