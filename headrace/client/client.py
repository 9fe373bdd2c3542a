"""The asyncio client."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import Any, Self, TypedDict, Unpack

import msgspec
from nats.aio.client import Client as Connection
from nats.aio.msg import Msg

from headrace import ids, subjects
from headrace.agent.files import checked_folder
from headrace.bus.embedded import EmbeddedServer
from headrace.bus.embedded.home import default_data
from headrace.bus.jetstream import Stored
from headrace.bus.reach import reach
from headrace.client import activity, runs
from headrace.messages.base import encode
from headrace.messages.entries import CancelRequested, Reported
from headrace.messages.index import Marker
from headrace.messages.wire import Result, Task, checked_task
from headrace.store.blobs import MAX_INLINE_BYTES
from headrace.store.deployment import Deployment, open_deployment
from headrace.store.results import find_result

_FIRST_LOOK_SECS = 0.25
_LAST_LOOK_SECS = 8.0
"""A result is heard as it is published. These looks find one that came while the connection was down."""
_POLL_SECS = 0.01


class TaskFields(TypedDict, total=False):
    """The fields of a `Task`, beside its text. `task_id` defaults to a random one."""

    task_id: str | None
    agent: str | None
    run_id: str | None
    address: str | None
    metadata: dict[str, Any] | None
    context: Any


class Where(TypedDict, total=False):
    """Which deployment. With no URL here or in `NATS_URL`, it is the embedded server of the data folder."""

    data: Path | str | None
    agent: Path | str | None
    """An agent's folder, whose data folder is used."""
    root: str


@dataclass(frozen=True, slots=True)
class Ticket:
    """A task that is on disk."""

    task_id: str
    origin: int = 0
    """Its sequence in the tasks stream, so that an earlier refusal of the same id is not taken for its result."""


def new_task(text: str, **fields: Unpack[TaskFields]) -> Task:
    given: dict[str, Any] = {name: value for name, value in fields.items() if value is not None}
    given.setdefault("task_id", token_hex(12))
    return checked_task(Task(text=text, **given))


class Client:
    """Get one from `Client.connect`, or from `Client.on` for a connection of your own."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.connection = deployment.bus.connection
        self._waiters: dict[str, list[asyncio.Future[Stored]]] = {}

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
            results = await connection.subscribe(reports, cb=client._on_report)
            try:
                yield client
            finally:
                await deployment.bus.unsubscribe(results)

    async def submit(self, text: str, **fields: Unpack[TaskFields]) -> Ticket:
        """Store a task. Submitting the same `task_id` again starts no more work."""
        return await self._publish(new_task(text, **fields))

    async def wait(self, task: Ticket | str, timeout_secs: float | None = None) -> Result:
        """The task's result, however long ago it came. Raises `TimeoutError`; the run then goes on."""
        ticket = _ticket(task)
        with self._listening(ticket.task_id) as heard:
            async with asyncio.timeout(timeout_secs):
                return await self.result(ticket) or await self._await(ticket, heard)

    async def run(self, text: str, timeout_secs: float | None = None, **fields: Unpack[TaskFields]) -> Result:
        """`submit`, then `wait`."""
        task = new_task(text, **fields)
        with self._listening(task.task_id) as heard:
            async with asyncio.timeout(timeout_secs):
                return await self._await(await self._publish(task), heard)

    async def result(self, task: Ticket | str) -> Result | None:
        """The task's result, if it has one yet."""
        ticket = _ticket(task)
        marker = await self._marker(ticket)
        return await find_result(self.deployment, marker.run, ids.key(ticket.task_id)) if marker else None

    async def run_id(self, task: Ticket | str, timeout_secs: float | None = None) -> str:
        """The task's run, once a supervisor has taken the task in."""
        pause = _POLL_SECS
        async with asyncio.timeout(timeout_secs):
            while not (
                (marker := await self._marker(_ticket(task))) and await self.deployment.journal.tail(marker.run, ">")
            ):
                await asyncio.sleep(pause := min(pause * 1.5, 1))
        return marker.run

    async def was_rejected(self, task: Ticket | str) -> bool:
        """Whether the task was taken in and refused. Its result then says why."""
        marker = await self._marker(_ticket(task))
        return marker is not None and marker.revision is None

    async def cancel(self, run_id: str) -> str | None:
        """Cancel the turn in progress and return its task's id, or None if there is none. Queued tasks go on."""
        run, _ = await runs.load(self.deployment, run_id)
        if run.turn is None:
            return None
        task_id = run.turn.task.task_id
        await self.deployment.journal.push(run_id, subjects.CONTROL_LANE, CancelRequested(task_id))
        return task_id

    async def activity(
        self, run_id: str | None = None, *, cursor: str = activity.START, follow: bool = True
    ) -> AsyncGenerator[activity.Event]:
        """The events of one run or of all, after `cursor`, which may also be `start` or `now`."""
        if run_id:
            await runs.checked_run(self.deployment, run_id)
        async with aclosing(activity.activity(self.deployment, run_id, cursor, follow)) as events:
            async for event in events:
                yield event

    async def show(self, run_id: str) -> runs.RunView:
        return await runs.view(self.deployment, run_id)

    async def runs(self, limit: int = 50) -> list[runs.RunSummary]:
        return await runs.latest(self.deployment, limit)

    async def _publish(self, task: Task) -> Ticket:
        deployment = self.deployment
        data = encode(task)
        if len(data) > MAX_INLINE_BYTES:
            blob = await deployment.blobs.put(subjects.BODIES, task.text.encode())
            data = encode(msgspec.structs.replace(task, text="", text_blob=blob))
        return Ticket(task.task_id, await deployment.bus.publish(deployment.names.tasks, data))

    async def _marker(self, ticket: Ticket) -> Marker | None:
        marker = await self.deployment.index.marker(ticket.task_id)
        return marker if marker and (marker.revision or marker.origin >= ticket.origin) else None

    async def _await(self, ticket: Ticket, heard: asyncio.Future[Stored]) -> Result:
        pause = _FIRST_LOOK_SECS
        while True:
            await asyncio.wait([heard], timeout=pause)
            if heard.done():
                report = (await self.deployment.journal.decode(heard.result())).body
                assert isinstance(report, Reported)
                return report.result
            if result := await self.result(ticket):
                return result
            pause = min(pause * 4, _LAST_LOOK_SECS)

    @contextmanager
    def _listening(self, task_id: str) -> Iterator[asyncio.Future[Stored]]:
        heard: asyncio.Future[Stored] = asyncio.get_running_loop().create_future()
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
            if not heard.done():
                heard.set_result(Stored(message.subject, 0, 0, message.data))


def _ticket(task: Ticket | str) -> Ticket:
    return Ticket(task) if isinstance(task, str) else task
