"""The line to an agent: which run a chat is in, and whose actors serve it."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from secrets import token_hex

from msgspec import structs

from headrace import ids
from headrace.actors import Actors
from headrace.agent import files
from headrace.agent.builtin import GENERAL_NAME
from headrace.agent.folder import load_agent, read_config
from headrace.cli.resume import last_private_task
from headrace.cli.run import Request, Work, check_models, new_work, old_run
from headrace.cli.target import Target
from headrace.cli.tasks import task_start
from headrace.client import Client, Ticket
from headrace.client.activity import START
from headrace.client.control import parent_of
from headrace.client.stalls import Lookout
from headrace.client.tasks import new_task, publish
from headrace.errors import HeadraceError, SetupError, UsageError
from headrace.messages.entries import Submitted
from headrace.messages.revision import Revision
from headrace.messages.wire import Command, Task
from headrace.run.state import Run
from headrace.store.runs import load

_SEARCHED_RUNS = 200
_INTAKE_SECS = 10
_POLL_SECS = 0.01


class Line(ABC):
    def __init__(self, target: Target, client: Client, request: Request) -> None:
        self.target = target
        self.client = client
        self.request = request
        self.workspace: Path | None = None
        """The folder that the run works in, if it works in place."""
        self.cursor = START
        """How far the run had come when the chat took it up."""
        self.unfinished: str | None = None
        """The task whose turn was then in progress."""
        self.is_open = False
        """Whether the run exists. Until it does, its id is that of its first task to come."""
        self._first_task_id = token_hex(12)
        self.run = ids.new_run_id(self._first_task_id)
        self._start = task_start(request.source, request.ref)
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @abstractmethod
    async def revision(self) -> Revision:
        """The one that the next turn gets."""

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def drain(self, secs: float) -> None: ...

    @abstractmethod
    async def aclose(self) -> None:
        """It can be started again."""

    @abstractmethod
    async def _hand_in(self, task: Task) -> None:
        """Returns when the task is in the run."""

    async def watch(self) -> None:
        await asyncio.shield(self._ended)

    async def send(self, text: str, command: Command | None, context: str | None) -> str:
        principal = self.request.principal
        if self.is_open:
            task = new_task(text, command, principal=principal, context=context, run_id=self.run)
        else:
            task = new_task(text, command, principal=principal, task_id=self._first_task_id, start=self._start)
        await self._hand_in(task)
        self.is_open = True
        return task.task_id

    async def begin_anew(self) -> None:
        self._first_task_id = token_hex(12)
        self.run, self.cursor, self.is_open = ids.new_run_id(self._first_task_id), START, False

    def take_up(self, run: Run) -> None:
        self.run, self.cursor, self.is_open = run.id, str(run.seq), True
        self.unfinished = run.turn.task.task_id if run.turn else None


class OwnLine(Line):
    """The actors are in this process and serve this run only, like those of `run`."""

    def __init__(self, target: Target, client: Client, request: Request, resumed: Work | None) -> None:
        super().__init__(target, client, request)
        self._work = resumed or new_work(target, request, self._first_task_id)
        self.workspace = self._work.workspace
        self._stack = AsyncExitStack()
        self._actors: Actors | None = None
        if resumed:
            kept, written = resumed.agent.revision.config, read_config(target.agent)
            model = kept.model if kept.model != written.model else request.model
            autonomy = kept.autonomy if kept.autonomy != written.autonomy else request.autonomy
            self.request = replace(request, model=model, autonomy=autonomy)

    async def revision(self) -> Revision:
        return self._work.agent.revision

    async def start(self) -> None:
        await self._work.prepare(self.client)
        self._work = replace(self._work, moving=None)
        self._actors = await self._stack.enter_async_context(self._work.actors(self.target, self.client))
        self._stack.callback(asyncio.create_task(self._watch(self._actors)).cancel)

    async def drain(self, secs: float) -> None:
        if self._actors:
            await self._actors.drain(secs)

    async def aclose(self) -> None:
        self._actors = None
        await self._stack.aclose()

    async def begin_anew(self) -> None:
        await self.aclose()
        await super().begin_anew()
        self._work = replace(self._work, run=self.run)
        await self.start()

    async def reload(self, request: Request) -> None:
        """Read the agent again, for the next turn. If it cannot be hosted, the one before stays."""
        agent = load_agent(self.target.agent, model=request.model, sandbox=request.sandbox, autonomy=request.autonomy)
        if agent.revision.name != self._work.agent.revision.name:
            raise UsageError("A run keeps its agent, and this one now has another name. Start the chat again.")
        check_models(agent)
        await self.aclose()
        before, self._work = self._work, replace(self._work, agent=agent)
        try:
            await self.start()
        except HeadraceError:
            self._work = before
            await self.start()
            raise
        self.request = request

    async def _hand_in(self, task: Task) -> None:
        await self._work.hand_in(self.client, task)

    async def _watch(self, actors: Actors) -> None:
        try:
            await actors.watch()
        except HeadraceError as error:
            self._ended.set_exception(error)


class SharedLine(Line):
    """The actors are those of a deployment that is up."""

    def __init__(self, target: Target, client: Client, request: Request, agent: str) -> None:
        super().__init__(target, client, request)
        self._agent = agent
        self._seen = Run(self.run)

    async def revision(self) -> Revision:
        return await self.client.deployment.index.revision((await self.client.agents())[self._agent])

    async def start(self) -> None:
        if not await Lookout(self.client.deployment).is_served("supervisor"):
            raise SetupError(f"No deployment is up here. Start one: headrace up{self.target.flags}")
        if self._agent not in (agents := await self.client.agents()):
            which = f"No agent {self._agent} is published." if self._agent else "Say which agent."
            raise UsageError(f"{which} Name one with --to: {', '.join(agents) or 'there is none yet'}.")

    async def drain(self, secs: float) -> None:
        """The turn goes on without the chat."""

    async def aclose(self) -> None:
        """Nothing is held."""

    async def _hand_in(self, task: Task) -> None:
        deployment = self.client.deployment
        task = task if self.is_open else structs.replace(task, agent=self._agent)
        ticket = Ticket(task.task_id, await publish(deployment, task))
        self._seen = self._seen if self._seen.id == self.run else Run(self.run)
        try:
            async with asyncio.timeout(_INTAKE_SECS):
                while not await self.client.was_rejected(ticket):
                    if task.task_id in (await Lookout(deployment).catch_up(self._seen)).task_ids:
                        return
                    await asyncio.sleep(_POLL_SECS)
            problem = (await self.client.wait(ticket)).error
        except TimeoutError:
            problem = f"No supervisor has taken task {task.task_id} yet. It is stored, and starts when one is up."
        if not self.is_open:
            await self.begin_anew()  # The first task's id is used up.
        raise UsageError(str(problem))


async def open_line(target: Target, client: Client, request: Request, connect: bool, to: str | None) -> Line:
    request.check()
    if request.words and not request.resume:
        raise UsageError('`chat` takes a run only with --resume. For one task, there is: headrace run "TEXT".')
    agent = (files.as_name(to) if to else target.agent_name) if connect else None
    if not request.resume:
        return await _shared(target, client, request, agent) if connect else OwnLine(target, client, request, None)
    named = request.words[0] if request.words else await _latest(target, client, request, connect, agent)
    run, entries = await load(client.deployment, named)
    if parent := parent_of(entries):
        raise UsageError(f"Run {run.id} is a child of run {parent}. Name that one.")
    if run.retired or not isinstance(opening := entries[0].body, Submitted):
        raise UsageError(f"Run {run.id} takes no more messages. Leave out --resume.")
    if not last_private_task(run.id, entries):
        line = await _shared(target, client, request, opening.plan.agent)
    elif connect:
        raise UsageError(f"Run {run.id} has actors of its own. Leave out --connect and --to.")
    else:
        line = OwnLine(target, client, request, await old_run(client, target, replace(request, words=[run.id])))
    line.take_up(run)
    return line


async def _shared(target: Target, client: Client, request: Request, agent: str | None) -> Line:
    given = {"--model": request.model, "--workspace": request.workspace, "--sandbox": request.sandbox}
    given |= {"--autonomy": request.autonomy, "--move": "yes" if request.move else None}
    if clash := next((name for name, value in given.items() if value), None):
        raise UsageError(f"{clash} is for actors that the chat hosts, and these are a deployment's. Leave it out.")
    agents = list(await client.agents())
    return SharedLine(target, client, request, agent or (agents[0] if len(agents) == 1 else ""))


async def _latest(target: Target, client: Client, request: Request, connect: bool, agent: str | None) -> str:
    """Of the person's own, since a deployment also has those of schedules and of other people."""
    if not connect:
        agent = target.agent_name or GENERAL_NAME
    for summary in await client.runs(_SEARCHED_RUNS):
        if summary.state != "retired" and agent in (None, summary.agent):
            _, entries = await load(client.deployment, summary.run_id)
            is_own = isinstance(first := entries[0].body, Submitted) and first.principal == request.principal
            if is_own and (last_private_task(summary.run_id, entries) is None) == connect:
                return summary.run_id
    raise UsageError("You have no run here to resume. Leave out --resume, or name one: headrace chat --resume RUN.")
