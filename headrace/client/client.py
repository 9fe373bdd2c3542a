"""The asyncio client."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, Unpack

from nats.aio.client import Client as Connection
from nats.aio.msg import Msg
from typing_extensions import TypeForm

from headrace import ids, subjects
from headrace.agent.files import checked_folder
from headrace.bus.embedded import EmbeddedServer
from headrace.bus.embedded.home import default_data
from headrace.bus.jetstream import Stored
from headrace.bus.reach import reach
from headrace.client import activity, actors, control, logger, posts, pruning, results, runs, schedules
from headrace.client.activity import NOW
from headrace.client.actors import QueueDepth
from headrace.client.files import Change, Export, FileInfo, StepInfo, steps_of, version, versions
from headrace.client.forks import fork_task, forked_run, request_fork
from headrace.client.results import TypedResult
from headrace.client.revisions import Release, releases, roll_back
from headrace.client.schedules import WAIT_SECS, ScheduleInfo
from headrace.client.smoothing import Chunking, smoothed
from headrace.client.sql import Parameters, ask, new_query
from headrace.client.tasks import T, TaskFields, Ticket, new_task, prepared_task, publish
from headrace.client.timeline import Timeline, timeline_of
from headrace.messages.entries import CancelRequested
from headrace.messages.index import Marker
from headrace.messages.presence import Presence
from headrace.messages.schedules import Firing
from headrace.messages.sql import DEFAULT_SECS, Rows
from headrace.messages.wire import Command, Result, Task
from headrace.pruning.report import PruneReport
from headrace.store.deployment import Deployment, open_deployment
from headrace.store.runs import checked_run, load

_FIRST_LOOK_SECS = 0.25
_LAST_LOOK_SECS = 8.0
"""A result is heard as it is published. These looks find one that came while the connection was down."""
_POLL_SECS = 0.01


class Where(TypedDict, total=False):
    """Which deployment. With no URL here or in `NATS_URL`, it is the embedded server of the data folder."""

    data: Path | str | None
    agent: Path | str | None
    """An agent's folder, whose data folder is used."""
    root: str


class Client:
    """Get one from `Client.connect`, or from `Client.on` for a connection of your own."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.connection = deployment.bus.connection
        self._waiters: dict[str, list[asyncio.Queue[Stored]]] = {}

    @classmethod
    def connect(cls, url: str | None = None, **where: Unpack[Where]) -> AbstractAsyncContextManager[Self]:
        agent, data = where.get("agent"), where.get("data")
        embedded = EmbeddedServer(Path(data) if data else default_data(checked_folder(Path(agent)) if agent else None))
        root = where.get("root") or os.environ.get("HEADRACE_ROOT") or subjects.DEFAULT_ROOT
        return cls.at(url or os.environ.get("NATS_URL") or embedded, root)

    @classmethod
    @asynccontextmanager
    async def at(cls, server: str | EmbeddedServer, root: str = subjects.DEFAULT_ROOT) -> AsyncIterator[Self]:
        async with reach(server) as connection, cls.on(connection, root) as client:
            yield client

    @classmethod
    @asynccontextmanager
    async def on(cls, connection: Connection, root: str = subjects.DEFAULT_ROOT) -> AsyncIterator[Self]:
        async with open_deployment(connection, root) as deployment:
            client = cls(deployment)
            # Not the results subject: a result is there a moment before it can be found by its task.
            reports = deployment.names.entries("*", lane=subjects.result_lane("*"))
            if not deployment.bus.may_hear(reports):
                yield client
                return
            subscription = await connection.subscribe(reports, cb=client._on_report)
            try:
                yield client
            finally:
                await deployment.bus.unsubscribe(subscription)

    async def submit(self, text: str, *, output: TypeForm[T] | None = None, **fields: Unpack[TaskFields]) -> Ticket[T]:
        """Store a task. Submitting the same `task_id` again starts no more work."""
        return await self._publish(await prepared_task(text, output, fields), output)

    async def wait(
        self, task: Ticket[T] | str, timeout_secs: float | None = None, *, output: TypeForm[T] | None = None
    ) -> TypedResult[T]:
        """The task's result, which may be `waiting`. Raises `TimeoutError`; the run then goes on."""
        ticket = _ticket(task)
        with self._listening(ticket.task_id) as heard:
            async with asyncio.timeout(timeout_secs):
                result = await self._latest(ticket) or await self._await(ticket, heard)
        return results.with_type(result, output or ticket.output)

    async def run(
        self,
        text: str,
        timeout_secs: float | None = None,
        *,
        output: TypeForm[T] | None = None,
        **fields: Unpack[TaskFields],
    ) -> TypedResult[T]:
        """`submit`, then `wait`."""
        task = await prepared_task(text, output, fields)
        with self._listening(task.task_id) as heard:
            async with asyncio.timeout(timeout_secs):
                return results.with_type(await self._await(await self._publish(task), heard), output)

    async def result(self, task: Ticket[T] | str, *, output: TypeForm[T] | None = None) -> TypedResult[T] | None:
        """The task's result, if it has one yet. A `waiting` one counts only while the run still waits for that."""
        ticket = _ticket(task)
        result = await self._latest(ticket)
        return results.with_type(result, output or ticket.output) if result else None

    async def run_id(self, task: Ticket | str, timeout_secs: float | None = None) -> str:
        """The task's run, once a supervisor has taken the task in."""
        pause = _POLL_SECS
        async with asyncio.timeout(timeout_secs):
            while not (
                (marker := await self._marker(_ticket(task))) and await self._has_begun(marker.run, _ticket(task))
            ):
                await asyncio.sleep(pause := min(pause * 1.5, 1))
        return marker.run

    async def was_rejected(self, task: Ticket | str) -> bool:
        """Whether the task was taken in and refused. Its result then says why."""
        marker = await self._marker(_ticket(task))
        return marker is not None and marker.revision is None

    async def cancel(self, run_id: str, task_id: str | None = None) -> str | None:
        """Cancel the turn in progress, or only this task, and return its id. None if it is over. Other tasks go on."""
        run, _ = await load(self.deployment, run_id)
        if run.turn is None:
            return None
        task_id = task_id or run.turn.task.task_id
        if all(task.task_id != task_id for task in (run.turn.task, *run.turn.joined, *run.turn.steering, *run.queue)):
            return None
        await self.deployment.journal.push(run_id, subjects.CONTROL_LANE, CancelRequested(task_id))
        return task_id

    async def answer(self, run_id: str, text: str, request_id: str | None = None, principal: str | None = None) -> str:
        """Answer a question, and return the id of the task that waited. A run's only question needs no id."""
        return (await control.decide(self.deployment, run_id, request_id, text, None, principal))[0]

    async def approve(
        self, run_id: str, request_id: str | None = None, text: str | None = None, principal: str | None = None
    ) -> str:
        """Like `answer`, for an approval. The first decision stands, and a second raises `UsageError`."""
        return (await control.decide(self.deployment, run_id, request_id, text, True, principal))[0]

    async def deny(
        self, run_id: str, request_id: str | None = None, text: str | None = None, principal: str | None = None
    ) -> str:
        """Like `approve`. The call never runs, and the model reads `text` as the reason."""
        return (await control.decide(self.deployment, run_id, request_id, text, False, principal))[0]

    async def retire(self, run_id: str) -> bool:
        """Close the run for good, which cancels its tasks and frees its address. False if it was retired before."""
        return await control.retire(self.deployment, run_id)

    async def move(self, run_id: str) -> str | None:
        """Move the turn in progress to its agent's current revision and return that, or None if it needs no move."""
        return await control.move(self.deployment, run_id)

    async def clear(self, run_id: str) -> Ticket:
        """Have the model forget the conversation, after the turns before this. The journal keeps it."""
        return await self.command(run_id, "clear")

    async def compact(self, run_id: str) -> Ticket:
        """Have the conversation replaced by a summary, after the turns before this."""
        return await self.command(run_id, "compact")

    async def retry(self, run_id: str) -> Ticket:
        """Go on from where the last turn failed or was cancelled."""
        return await self.command(run_id, "retry")

    async def verify(self, run_id: str, lane: Literal["test", "build"] | None = None) -> Ticket:
        """Have a lane, or both, run on the run's files with no model. The Result fails unless all is fresh."""
        return await self.command(run_id, lane or "verify")

    async def post(self, destination: str, text: str, key: str, run_id: str | None = None) -> bool:
        """Store a text for a bridge to deliver. False if this `key` was posted there before, which adds nothing.

        With `run_id`, replies to the text continue that run.
        """
        return await posts.post(self.deployment, destination, text, key, run_id)

    async def fork(
        self, run_id: str, at: int | None = None, *, task_id: str | None = None, principal: str | None = None
    ) -> str:
        """Open a run with this one's conversation and files as they were after step `at`, and return its id."""
        task = fork_task(run_id, at, task_id, principal)
        ticket = await request_fork(self.deployment, task)
        return forked_run(await self.wait(ticket)) if ticket else ids.new_run_id(task.task_id)

    async def files(self, run_id: str, path: str = "", *, at: int | None = None, git: bool = False) -> list[FileInfo]:
        """What the run has at or below `path`, now or after step `at`. With `git`, what `.git` folders hold too."""
        return (await version(self.deployment, run_id, at)).list(path, git=git)

    async def steps(self, run_id: str) -> list[StepInfo]:
        """The points that `at` can name."""
        return await steps_of(self.deployment, run_id)

    async def read_file(self, run_id: str, path: str, *, at: int | None = None) -> bytes:
        return await (await version(self.deployment, run_id, at)).read(path)

    async def diff(
        self, run_id: str, path: str = "", *, since: int = 0, at: int | None = None, git: bool = False
    ) -> tuple[Change, ...]:
        """The files that have changed between two steps, each with its patch. Step 0 is the run's start."""
        old, new = await versions(self.deployment, run_id, since, at)
        return await new.diff(old, path, git=git)

    async def export(self, run_id: str, folder: Path | str, path: str = "", *, at: int | None = None) -> Export:
        """Write the run's files into a folder that is new or empty."""
        return await (await version(self.deployment, run_id, at)).export(folder, path)

    async def activity(
        self,
        run_id: str | None = None,
        *,
        cursor: str = activity.START,
        follow: bool = True,
        smooth: Chunking | None = None,
        pause_secs: float = 0,
    ) -> AsyncGenerator[activity.Event]:
        """The events of one run or of all, after `cursor`, which may also be `start` or `now`.

        With `smooth`, the model's text comes whole, in such pieces, with `pause_secs` after each.
        """
        if run_id:
            await checked_run(self.deployment, run_id)
        async with (
            aclosing(activity.activity(self.deployment, run_id, cursor, follow)) as raw,
            aclosing(smoothed(raw, smooth, pause_secs, cursor) if smooth else raw) as events,
        ):
            async for event in events:
                yield event

    @asynccontextmanager
    async def log_activity(self, to: logging.Logger | None = None, run_id: str | None = None) -> AsyncIterator[None]:
        """For the length of the block, log what runs do, by default to `headrace.activity`. Nothing is replayed."""
        if run_id:
            await checked_run(self.deployment, run_id)
        async with logger.logging_to(self.deployment, to or logging.getLogger(logger.NAME), run_id):
            yield

    async def revisions(self, agent: str | None = None) -> list[Release]:
        """Those that the agent has had as its current one, from the newest back."""
        return await releases(self.deployment, agent)

    async def rollback(self, agent: str | None = None, to: str | None = None) -> Release:
        """Give new turns an earlier revision: by default, the one that the current one replaced."""
        return await roll_back(self.deployment, agent, to)

    async def schedules(self, agent: str | None = None, *, next_times: int = 5) -> list[ScheduleInfo]:
        """Those of one published agent, or of all."""
        return await schedules.listing(self.deployment, agent, next_times)

    async def firings(self, schedule: str, agent: str | None = None, *, limit: int = 20) -> list[Firing]:
        """A schedule's history, from the newest back."""
        return await schedules.history(self.deployment, schedule, agent, limit)

    async def trigger(
        self,
        schedule: str,
        agent: str | None = None,
        *,
        trigger_id: str | None = None,
        data: Any = None,
        principal: str | None = None,
        wait_secs: float = WAIT_SECS,
    ) -> Firing:
        """Fire a schedule now, once for each `trigger_id`. It is `pending` if no scheduler took it in `wait_secs`."""
        return await schedules.trigger(
            self.deployment, schedule, agent, "manual", trigger_id, data, principal, wait_secs
        )

    async def actors(self, wait_secs: float = actors.ROLL_CALL_SECS) -> list[Presence]:
        """Those that answer a roll call within `wait_secs`."""
        return await actors.roll_call(self.deployment, wait_secs)

    async def queues(self) -> list[QueueDepth]:
        """How much work waits for each kind of actor and pool."""
        return await actors.queue_depths(self.deployment)

    async def drain(self, name: str) -> list[Presence]:
        """Have the processes with this name or id finish their calls and stop. Returns when they have begun to."""
        return await actors.drain(self.deployment, name)

    async def show(self, run_id: str) -> runs.RunView:
        return await runs.view(self.deployment, run_id)

    async def timeline(self, run_id: str, call_chars: int | None = None) -> Timeline:
        """The run as turns, steps and calls. With `call_chars`, each call's arguments and output are cut to that."""
        return await timeline_of(self.deployment, run_id, call_chars)

    async def exists(self, run_id: str) -> bool:
        return ids.is_run_id(run_id) and bool(await self.deployment.journal.tail(run_id, ">"))

    async def agents(self) -> dict[str, str]:
        """From each published agent's name to its current revision."""
        return await self.deployment.index.agents()

    async def run_at(self, agent: str, address: str) -> str | None:
        """The run that a task for this address would continue."""
        run = await self.deployment.index.bound(ids.checked_name("an agent", agent.lower()), address)
        return run if run and not await self.deployment.journal.tail(run, subjects.RETIRE_LANE) else None

    async def cursor(self, run_id: str | None = None, at: str = NOW) -> str:
        """The position in a feed of `activity` that `at` stands for at this moment."""
        return await activity.present(self.deployment, run_id and await checked_run(self.deployment, run_id), at)

    async def runs(self, limit: int = 50) -> list[runs.RunSummary]:
        return await runs.latest(self.deployment, limit)

    async def prune(
        self,
        older_than_secs: float,
        *,
        states: pruning.Names = (),
        agents: pruning.Names = (),
        grace_secs: float = 3600,
        dry_run: bool = False,
    ) -> PruneReport:
        """Remove for good the runs that have ended and have done nothing for so long, and all that only they need."""
        return await pruning.prune(self.deployment, older_than_secs, states, agents, grace_secs, dry_run)

    async def sql(self, query: str, parameters: Parameters = (), *, timeout_secs: float = DEFAULT_SECS) -> Rows:
        """One SELECT over all that is stored by now. `parameters` fill `?`, or as a dict `$name`. Needs a recorder."""
        return await ask(self.deployment, new_query(query, parameters, timeout_secs))

    async def command(
        self, run_id: str, command: Command, *, task_id: str | None = None, principal: str | None = None
    ) -> Ticket:
        """`clear`, `compact`, `retry` or a check, with an id that makes it safe to send again."""
        run_id = await checked_run(self.deployment, run_id)
        return await self._publish(new_task("", command, run_id=run_id, task_id=task_id, principal=principal))

    async def _publish(self, task: Task, output: TypeForm[T] | None = None) -> Ticket[T]:
        return Ticket(task.task_id, await publish(self.deployment, task), output)

    async def _has_begun(self, run_id: str, ticket: Ticket) -> bool:
        journal = self.deployment.journal
        if pruned := await (journal.seal if journal.is_readable else journal.pruned)(run_id):
            return pruned.had(ticket.task_id)
        return not journal.is_readable or bool(await journal.tail(run_id, ">"))

    async def _latest(self, ticket: Ticket) -> Result | None:
        marker = await self._marker(ticket)
        return await results.latest(self.deployment, marker.run, ticket.task_id) if marker else None

    async def _marker(self, ticket: Ticket) -> Marker | None:
        marker = await self.deployment.index.marker(ticket.task_id)
        return marker if marker and (marker.revision or marker.origin >= ticket.origin) else None

    async def _await(self, ticket: Ticket, heard: asyncio.Queue[Stored]) -> Result:
        pause = _FIRST_LOOK_SECS
        while True:
            report = None
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    report = await heard.get()
            if result := await (results.standing(self.deployment, report) if report else self._latest(ticket)):
                return result
            pause = min(pause * 4, _LAST_LOOK_SECS)

    @contextmanager
    def _listening(self, task_id: str) -> Iterator[asyncio.Queue[Stored]]:
        heard: asyncio.Queue[Stored] = asyncio.Queue()
        task_key = ids.key(task_id)
        waiters = self._waiters.setdefault(task_key, [])
        waiters.append(heard)
        try:
            yield heard
        finally:
            waiters.remove(heard)
            if not waiters:
                del self._waiters[task_key]

    async def _on_report(self, message: Msg) -> None:
        for heard in self._waiters.get(message.subject.rpartition(".")[2], ()):
            heard.put_nowait(Stored(message.subject, 0, 0, message.data))


def _ticket(task: Ticket[T] | str) -> Ticket[T]:
    return Ticket(task) if isinstance(task, str) else task
