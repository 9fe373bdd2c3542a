"""Intake: moves each message on the tasks subject into a run's journal, or fails it with the cause."""

from codecs import BOM_UTF8
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import msgspec

from headrace import ids, subjects
from headrace.bus.queues import Delivery, Queue
from headrace.errors import DamagedError, PrunedError, UsageError
from headrace.locks import KeyedLock
from headrace.messages.base import FORMAT, encode, too_deep
from headrace.messages.entries import Rejected, Submitted
from headrace.messages.index import Marker, fingerprint
from headrace.messages.mcp import prefixes
from headrace.messages.output import schema_problem
from headrace.messages.revision import Plan
from headrace.messages.wire import MAX_METADATA_BYTES, ForeignId, Task, checked_task
from headrace.store.deployment import Deployment
from headrace.store.forks import open_fork
from headrace.store.room import Room
from headrace.telemetry import traceparent

_WINDOW = 256
_STORAGE_FULL = "storage_full"
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
_decode_task = msgspec.json.Decoder(Task).decode


class _RefusalError(Exception):
    def __init__(self, reason: str, error: str) -> None:
        super().__init__(error)
        self.reason = reason


def queue(deployment: Deployment, data: Path | None = None) -> Queue:
    intake = _Intake(deployment, Room(deployment.bus, data))
    return Queue(
        deployment.names.task_stream,
        "intake",
        deployment.names.tasks,
        intake.handle,
        intake.give_up,
        _WINDOW,
        brief=True,
    )


async def admit(
    deployment: Deployment, task: Task, run: str, plan: Plan, origin: int = 0, trace: str | None = None
) -> None:
    """Add a task to a run, unless its id has started work before."""
    marker = await deployment.index.mark(task.task_id, Marker(FORMAT, run, origin, plan.revision, fingerprint(task)))
    # Only the publication that set the marker appends. It stays in the tasks stream until it has done so.
    if marker.origin == origin:
        shared = {name: getattr(task, name) for name in Task.__struct_fields__ if name in Submitted.__struct_fields__}
        shared.update(plan=plan, metadata=task.metadata or {})
        fact = Submitted(**shared)
        await deployment.journal.push(marker.run, subjects.INBOX_LANE, fact, trace=trace)


async def with_start_staged(deployment: Deployment, task: Task, plan: Plan) -> Task:
    if task.start is None:
        return task
    from headrace.actors.starts import staged

    return msgspec.structs.replace(task, start=await staged(deployment, task.start, plan.pools.executor))


def unfit(task: Task, plan: Plan) -> str | None:
    """Why this agent cannot do the task as asked."""
    behaviour = plan.behaviour
    if task.options and (conflict := behaviour.overridden(task.options).conflict([*plan.routes], prefixes(plan.mcp))):
        return f"In the task's `options`: {conflict}"
    if task.output_schema is not None:
        return (
            "An agent with `parallel` takes no `output_schema`."
            if behaviour.parallel
            else schema_problem(task.output_schema)
        )
    return None


class _Intake:
    def __init__(self, deployment: Deployment, room: Room) -> None:
        self._room = room
        self._deployment = deployment
        self._lock = KeyedLock()

    async def handle(self, delivery: Delivery) -> None:
        """A prune may seal the task's run after its marker is set. The task is then taken in anew."""
        try:
            await self._take(delivery)
        except PrunedError:
            index, task_id = self._deployment.index, _salvage(delivery.stored.data, "task_id", ForeignId)
            marker = await index.marker(task_id) if task_id else None
            seal = marker and await self._deployment.journal.seal(marker.run)
            if marker and not (seal and seal.had(task_id)):
                if seal:
                    await index.unmark(task_id, marker)
                await self._take(delivery)

    async def _take(self, delivery: Delivery) -> None:
        try:
            task = _parse(delivery.stored.data)
            conversation = task.run_id or task.address
            async with self._lock(conversation) if conversation else nullcontext():
                if shortage := await self._room.shortage():
                    advice = "Make room, as with `headrace prune`, and send the task again."
                    raise _RefusalError(_STORAGE_FULL, f"{shortage} {advice}")
                for blob in filter(None, (task.text_blob, *(file.blob for file in task.files))):
                    await self._deployment.blobs.adopt(blob)
                await self._accept(await self._with_text(task), delivery)
        except _RefusalError as refusal:
            await self._reject(delivery, refusal.reason, str(refusal))

    async def give_up(self, delivery: Delivery, error: Exception) -> None:
        await self._reject(delivery, "internal_error", f"The task could not be taken in: {error}")

    async def _accept(self, task: Task, delivery: Delivery) -> None:
        origin, trace = delivery.stored.seq, traceparent.among(delivery.headers)
        if task.command == "fork":
            try:
                await open_fork(self._deployment, task, origin, trace)
            except (UsageError, DamagedError) as error:
                raise _RefusalError("invalid_task", str(error)) from None
            return
        index = self._deployment.index
        named = await self._agent_of_run(task) if task.run_id else task.agent
        agents = await index.agents()
        agent = _choose(named, agents)
        plan = (await index.revision(agents[agent])).plan(agents[agent])
        if problem := unfit(task, plan):
            raise _RefusalError("invalid_task", problem)
        try:  # Before the address is bound, which a refusal would leave without a run.
            task = await with_start_staged(self._deployment, task, plan)
        except UsageError as error:
            raise _RefusalError("invalid_task", str(error)) from None
        run = task.run_id or ids.new_run_id(task.task_id)
        if task.address:
            seen = await index.marker(task.task_id)
            run = seen.run if seen and seen.revision else await self._run_at(agent, task.address, run)
        if run != ids.new_run_id(task.task_id):
            task = msgspec.structs.replace(task, start=None)
        await admit(self._deployment, task, run, plan, origin, trace)

    async def _run_at(self, agent: str, address: str, new_run: str) -> str:
        """A retired or pruned run gives up its address."""
        index, journal = self._deployment.index, self._deployment.journal
        run = await index.bind(agent, address, new_run)
        while run != new_run and (await journal.tail(run, subjects.RETIRE_LANE) or await journal.seal(run)):
            run = await index.bind(agent, address, new_run, in_place_of=run)
        return run

    async def _with_text(self, task: Task) -> Task:
        if not task.text_blob:
            return task
        try:
            text = (await self._deployment.blobs.get(subjects.BODIES, task.text_blob)).decode()
            return checked_task(msgspec.structs.replace(task, text=text, text_blob=None))
        except (DamagedError, UnicodeError, UsageError) as error:
            raise _RefusalError("invalid_task", f"The task's `text_blob` cannot be used. {error}") from None

    async def _agent_of_run(self, task: Task) -> str:
        run = str(task.run_id)
        opening = await self._deployment.journal.first(run, subjects.INBOX_LANE) if ids.is_run_id(run) else None
        if opening and await self._deployment.journal.seal(run):
            raise _RefusalError("run_pruned", str(PrunedError(run)))
        if opening is None or not isinstance(opening.body, Submitted):
            raise _RefusalError(
                "unknown_run",
                f"There is no run {run!r}. Take `run_id` from a Result, or name a conversation with `address`.",
            )
        plan = opening.body.plan
        if plan.workspace.in_place:
            raise _RefusalError("invalid_task", f"Run {run} works in place. Continue it with `headrace run --resume`.")
        if opening.body.parent:
            raise _RefusalError("invalid_task", f"Run {run} is a child of run {opening.body.parent.run}. Send to that.")
        if task.agent not in (None, plan.agent):
            raise _RefusalError("invalid_task", f"Run {run} belongs to the agent {plan.agent}. Leave out `agent`.")
        return plan.agent

    async def _reject(self, delivery: Delivery, reason: str, error: str) -> None:
        stored, trace = delivery.stored, traceparent.among(delivery.headers)
        task_id = _salvage(stored.data, "task_id", ForeignId) or f"unnamed-{stored.seq}"
        metadata = _salvage(stored.data, "metadata", dict[str, Any]) or {}
        if too_deep(metadata) or len(encode(metadata)) > MAX_METADATA_BYTES:
            metadata = {}
        run = ids.new_run_id(f"rejected {stored.seq} {task_id}")
        marker = await self._deployment.index.mark(task_id, Marker(FORMAT, run, stored.seq))
        # A task that did start under this id keeps its own result, unless it never reached its run.
        if marker.revision is None or marker.origin == stored.seq:
            reply_to = _salvage(stored.data, "reply_to", ForeignId)
            # Starting files are bulky, and a repository's URL may have been refused for its password.
            has_start = _salvage(stored.data, "start", Any) is not None
            sent = "" if reason == _STORAGE_FULL or has_start else _shown(stored.data).decode(errors="replace")
            fact = Rejected(task_id, reason, error, sent, metadata, reply_to)
            await self._deployment.journal.push(
                marker.run if marker.revision else run, subjects.INBOX_LANE, fact, trace=trace
            )


def _parse(data: bytes) -> Task:
    try:
        return checked_task(_decode_task(data.removeprefix(BOM_UTF8)))
    except _UNREADABLE as error:
        example = '{"task_id": "t1", "text": "..."}'
        raise _RefusalError("invalid_task", f"The task is malformed: {error}. Send JSON such as {example}.") from None
    except UsageError as error:
        raise _RefusalError("invalid_task", str(error)) from None


def _salvage(data: bytes, field: str, kind: Any) -> Any:
    """One field of a malformed task, so that its publisher can recognise the failure."""
    with suppress(*_UNREADABLE):
        return msgspec.json.decode(_fields(data).get(field, b""), type=kind)
    return None


def _shown(data: bytes) -> bytes:
    """What a refused task's run keeps as its text. A `runtime_context` is for tools alone."""
    options = _salvage(data, "options", dict[str, msgspec.Raw]) or {}
    if options.pop("runtime_context", None) is None:
        return data
    return encode(_fields(data) | {"options": options})


def _fields(data: bytes) -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(data.removeprefix(BOM_UTF8), type=dict[str, msgspec.Raw])


def _choose(named: str | None, agents: dict[str, str]) -> str:
    published = ", ".join(sorted(agents))
    if not agents:
        raise _RefusalError("unknown_agent", "No agent is published. Start one with `headrace up --agent DIR`.")
    if named is None:
        if len(agents) > 1:
            raise _RefusalError("unknown_agent", f"Several agents are published. Set `agent` to one of: {published}.")
        return next(iter(agents))
    if named.lower() not in agents:
        raise _RefusalError("unknown_agent", f"No agent {named!r} is published. Set `agent` to one of: {published}.")
    return named.lower()
