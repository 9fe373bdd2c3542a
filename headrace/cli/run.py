"""`run`: one task to its end, on actors in a pool of its own."""

import shlex
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from headrace import ids, subjects
from headrace.actors import Actors, Options, serve
from headrace.actors.intake import admit, with_start_staged
from headrace.actors.model import check_model
from headrace.agent.builtin import GENERAL_NAME
from headrace.agent.folder import LoadedAgent, load_agent, read_config
from headrace.bus.embedded import EmbeddedServer
from headrace.cli import INTERRUPTED, output
from headrace.cli.following import Follower
from headrace.cli.people import user_name
from headrace.cli.resume import find_run
from headrace.cli.settling import Settler
from headrace.cli.signals import Signals
from headrace.cli.target import Target
from headrace.cli.tasks import task_start, task_text
from headrace.cli.transcript import conclude, exit_status
from headrace.client import Client
from headrace.client.activity import START
from headrace.client.tasks import new_task, with_files_stored
from headrace.errors import SetupError, UsageError
from headrace.messages.config import Pools
from headrace.messages.entries import Moved
from headrace.messages.revision import Plan
from headrace.messages.wire import CHECK_COMMANDS, Command, Result, Task
from headrace.run.autonomy import stricter


@dataclass(frozen=True, slots=True)
class Request:
    words: list[str]
    model: str | None = None
    workspace: Path | None = None
    resume: bool = False
    sandbox: str | None = None
    drain_secs: float = 30
    move: bool = False
    files: Sequence[Path] = ()
    person: str | None = None
    autonomy: str | None = None
    source: str | None = None
    ref: str | None = None

    @property
    def principal(self) -> str:
        return self.person or user_name()

    def check(self) -> None:
        if self.move and not self.resume:
            raise UsageError("--move needs --resume.")
        if (self.source is not None or self.ref is not None) and (self.resume or self.workspace):
            raise UsageError(
                "--from and --ref give a new run its own copy. They go with neither --resume nor --workspace."
            )

    def task(self, text: str) -> Task:
        start = task_start(self.source, self.ref)
        return new_task(task_text(text), files=self.files, principal=self.principal, start=start)


@dataclass(frozen=True, slots=True)
class Work:
    run: str
    agent: LoadedAgent
    workspace: Path | None
    task_id: str
    """The one whose result the command prints."""
    new_task: Task | None
    cursor: str = START
    moving: str | None = None
    """The task whose turn goes on under the agent as it is now."""

    @property
    def pools(self) -> Pools:
        return Pools.all(subjects.private_pool(self.run))

    @property
    def plan(self) -> Plan:
        revision = self.agent.revision
        return revision.plan(revision.id, self.pools, str(self.workspace) if self.workspace else None)

    @property
    def undoable(self) -> bool:
        return not (self.new_task and self.new_task.command in CHECK_COMMANDS)

    def actors(self, target: Target, client: Client) -> AbstractAsyncContextManager[Actors]:
        options = Options(
            root=target.root,
            agent=self.agent,
            pools=self.pools,
            data=target.data_folder,
            sandbox=self.agent.revision.config.sandbox,
            workspace=self.workspace,
            undoable=self.undoable,
            only_run=self.run,
            drain_secs=1,
        )
        return serve(client.connection, options)

    async def prepare(self, client: Client) -> None:
        """Before any actor starts, or the calls of a turn that moves would go on under the old revision."""
        deployment = client.deployment
        await self.agent.store(deployment, self.pools.executor)
        if self.moving:
            await deployment.journal.push(self.run, subjects.CONTROL_LANE, Moved(self.moving, self.plan))
            await Settler(deployment).settle(self.run)

    async def hand_in(self, client: Client, task: Task) -> None:
        deployment, plan = client.deployment, self.plan
        task = await with_start_staged(deployment, task, plan)
        await admit(deployment, await with_files_stored(deployment, task), self.run, plan)


async def run(target: Target, server: str | EmbeddedServer, request: Request) -> int:
    request.check()
    work = None if request.resume else _new_run(target, request)
    async with Client.at(server, target.root) as client:
        return await _host(target, client, request, work or await old_run(client, target, request))


async def take_on(target: Target, client: Client, run_id: str, task: Task) -> int:
    """`run --resume` with a task that another command has made."""
    request = Request([run_id], resume=True, person=task.principal)
    return await _host(target, client, request, await old_run(client, target, request, task))


async def run_command(
    target: Target, server: str | EmbeddedServer, agent: LoadedAgent, workspace: Path, command: Command
) -> int:
    """A run of one turn that calls no model."""
    request = Request([])
    task = new_task("", command, principal=request.principal)
    work = Work(ids.new_run_id(task.task_id), agent, workspace, task.task_id, task)
    async with Client.at(server, target.root) as client:
        return await _host(target, client, request, work)


async def _host(target: Target, client: Client, request: Request, work: Work) -> int:
    if work.new_task or work.moving:
        await work.prepare(client)
    follower = Follower(target, client, work.run, work.cursor, request.principal)

    async def finish() -> Result:
        if work.new_task:
            await work.hand_in(client, work.new_task)
        return await follower.follow(work.task_id)

    async with work.actors(target, client) as actors:
        result = await Signals(patient=False).race(actors, finish(), request.drain_secs)
        if result is None:
            output.note(f"\nInterrupted. Continue with: headrace run --resume {work.run}{target.flags}")
        elif not (work.workspace and work.undoable and target.json):
            conclude(result, target, response_shown=follower.has_shown(result), resumable=True)
    if work.workspace and work.undoable:  # Only now has a call that was cut short been recorded.
        from headrace.cli import in_place

        await in_place.conclude(target, work.run, work.workspace, result)
    return INTERRUPTED if result is None else exit_status(result)


def _new_run(target: Target, request: Request) -> Work:
    if not request.words:
        raise UsageError('Say what to do: headrace run "TEXT".')
    task = request.task(" ".join(request.words))
    return new_work(target, request, task.task_id, task)


def new_work(target: Target, request: Request, task_id: str, task: Task | None = None) -> Work:
    workspace = checked_workspace(request.workspace)
    agent = load_agent(target.agent, model=request.model, sandbox=request.sandbox, autonomy=request.autonomy)
    check_models(agent)
    here = Path.cwd()
    in_repository = any((up / ".git").exists() for up in (here, *here.parents))
    if in_repository and agent.revision.name == GENERAL_NAME and not (workspace or request.source or target.json):
        output.note("This run gets an empty workspace. To work on the repository here, add --workspace .")
    return Work(ids.new_run_id(task_id), agent, workspace, task_id, task)


def check_models(agent: LoadedAgent) -> None:
    for config in agent.model_configs():
        check_model(config)


async def old_run(client: Client, target: Target, request: Request, task: Task | None = None) -> Work:
    state, last, text = await find_run(client, request.words)
    plan = state.turn.plan if state.turn else last.plan
    former = await client.deployment.index.revision(plan.revision)
    # An override reaches child agents too, so the run's model is one only if the folder names another.
    config = read_config(target.agent)
    overridden = None if former.config.model == config.model else former.config.model
    autonomy = request.autonomy or stricter(former.config.autonomy, config.autonomy)
    agent = load_agent(target.agent, model=request.model or overridden, sandbox=request.sandbox, autonomy=autonomy)
    if agent.revision.name != plan.agent:
        raise UsageError(f"Run {state.id} belongs to the agent {plan.agent}. Name its folder with --agent.")
    moving = state.turn.task.task_id if state.turn and request.move and agent.revision.id != plan.revision else None
    if state.turn and not moving:
        if agent.revision.codes() != former.codes():
            raise SetupError(
                f"The tools of {plan.agent} have changed since this turn began. Restore them, "
                "add --move to go on with the new ones, which withdraws the turn's approvals, "
                f"or end the turn with `headrace cancel {state.id}{target.flags}`."
            )
        if agent.revision.config.model != former.config.model:
            raise UsageError("A turn keeps the model that it began with. Leave out --model, or add --move.")
        if request.autonomy not in (None, former.config.autonomy):
            raise UsageError("A turn keeps the autonomy that it began with. Leave out --autonomy, or add --move.")
        if agent.revision.config in agent.model_configs():
            check_model(former.config)

    in_place = Path(plan.workspace.in_place) if plan.workspace.in_place else None
    # Others can write to a shared server, so there a journal cannot open a folder on this host by itself.
    workspace = checked_workspace(request.workspace or (None if target.nats else in_place))
    if task and workspace != in_place:
        resume = f"headrace run --resume {state.id} TEXT --workspace {shlex.quote(str(in_place))}{target.flags}"
        raise UsageError(f"Run {state.id} works in place, which only `run` allows on this server. Go on with: {resume}")
    if workspace != in_place:
        raise UsageError(f"Run {state.id} needs {f'--workspace {in_place}' if in_place else 'no --workspace'}.")
    if request.files and not text:
        raise UsageError("A file goes with a message: headrace run --resume RUN TEXT --file PATH.")
    task = request.task(text) if text else task
    if task or moving:
        check_models(agent)
    unfinished = (state.turn.task, *state.turn.steering, *state.queue) if state.turn else ()
    latest = task or (unfinished[-1] if unfinished else state.result or last)
    return Work(state.id, agent, workspace, latest.task_id, task, str(state.seq), moving)


def checked_workspace(workspace: Path | None) -> Path | None:
    if workspace and not workspace.is_dir():
        raise UsageError(f"There is no folder {workspace}. Correct --workspace.")
    return workspace and workspace.resolve()
