"""`run`: one task to its end, on actors in a pool of its own."""

import asyncio
import sys
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from headrace import ids, subjects
from headrace.actors import Options, serve
from headrace.actors.intake import admit
from headrace.actors.model import check_model
from headrace.agent.folder import LoadedAgent, load_agent
from headrace.bus.embedded import EmbeddedServer
from headrace.cli import INTERRUPTED, output
from headrace.cli.resume import find_run
from headrace.cli.signals import Signals
from headrace.cli.target import Target
from headrace.cli.tasks import task_text
from headrace.cli.transcript import Transcript, conclude
from headrace.client import Client
from headrace.client.activity import START
from headrace.client.client import new_task
from headrace.errors import SetupError, UsageError
from headrace.messages.config import Pools
from headrace.messages.entries import Replied, Reported, Submitted
from headrace.messages.live import Delta
from headrace.messages.wire import Result, Task


@dataclass(frozen=True, slots=True)
class Request:
    words: list[str]
    model: str | None
    workspace: Path | None
    resume: bool
    sandbox: str | None
    drain_secs: float


@dataclass(frozen=True, slots=True)
class _Work:
    run: str
    agent: LoadedAgent
    workspace: Path | None
    task_id: str
    """The one whose result ends the command."""
    new_task: Task | None
    cursor: str = START


async def run(target: Target, server: str | EmbeddedServer, request: Request) -> int:
    work = None if request.resume else _new_run(target, request)
    async with Client.at(server, target.root) as client:
        work = work or await _old_run(client, target, request)
        pools = Pools.all(subjects.private_pool(work.run))
        revision = work.agent.revision
        options = Options(
            root=target.root,
            agent=work.agent,
            pools=pools,
            data=target.data_folder,
            sandbox=revision.config.sandbox,
            workspace=work.workspace,
            only_run=work.run,
            drain_secs=1,
        )

        async def finish(work: _Work) -> tuple[Result, bool]:
            if work.new_task:
                await work.agent.store(client.deployment, pools.executor)
                plan = revision.plan(revision.id, pools, str(work.workspace) if work.workspace else None)
                await admit(client.deployment, work.new_task, work.run, plan)
            if target.json:
                return await client.wait(work.task_id), False
            result = await client.result(work.task_id)
            return (result, False) if result else (await _follow(client, work), output.stdout.isatty())

        async with serve(client.connection, options) as actors:
            finished = await Signals(patient=False).race(actors, finish(work), request.drain_secs)
            if finished is None:
                output.note(f"\nInterrupted. Continue with: headrace run --resume {work.run}{target.flags}")
                return INTERRUPTED
            return conclude(finished[0], as_json=target.json, response_shown=finished[1])


def _new_run(target: Target, request: Request) -> _Work:
    if not request.words:
        raise UsageError('Say what to do: headrace run "TEXT".')
    task = new_task(task_text(" ".join(request.words)))
    workspace = _folder(request.workspace)
    agent = load_agent(target.agent, model=request.model, sandbox=request.sandbox)
    check_model(agent.revision.config)
    here = Path.cwd()
    if not (workspace or target.agent or target.json) and any((up / ".git").exists() for up in (here, *here.parents)):
        output.note("This run gets an empty workspace. To work on the repository here, add --workspace .")
    return _Work(ids.new_run_id(task.task_id), agent, workspace, task.task_id, task)


async def _old_run(client: Client, target: Target, request: Request) -> _Work:
    state, last, text = await find_run(client, request.words)
    plan = last.plan
    former = await client.deployment.index.revision(plan.revision)
    agent = load_agent(target.agent, model=request.model or former.config.model, sandbox=request.sandbox)
    if agent.revision.name != plan.agent:
        raise UsageError(f"Run {state.id} belongs to the agent {plan.agent}. Name its folder with --agent.")
    if state.turn:
        if agent.revision.code != plan.code:
            raise SetupError(
                f"The tools of {plan.agent} have changed since this turn began. Restore them, "
                f"or end the turn with `headrace cancel {state.id}{target.flags}`."
            )
        if agent.revision.config.model != former.config.model:
            raise UsageError("A turn keeps the model that it began with. Leave out --model, or cancel the turn.")
        check_model(former.config)

    in_place = Path(plan.workspace.in_place) if plan.workspace.in_place else None
    # Others can write to a shared server, so there a journal cannot open a folder on this host by itself.
    workspace = _folder(request.workspace or (None if target.nats else in_place))
    if workspace != in_place:
        raise UsageError(f"Run {state.id} needs {f'--workspace {in_place}' if in_place else 'no --workspace'}.")
    task = new_task(task_text(text)) if text else None
    if task:
        check_model(agent.revision.config)
    return _Work(state.id, agent, workspace, (task or last).task_id, task, str(state.seq))


def _folder(workspace: Path | None) -> Path | None:
    if workspace and not workspace.is_dir():
        raise UsageError(f"There is no folder {workspace}. Correct --workspace.")
    return workspace and workspace.resolve()


async def _follow(client: Client, work: _Work) -> Result:
    """At a terminal the answer streams. Into a pipe goes the answer alone, and the steps go to stderr."""
    terminal = output.stdout.isatty()
    transcript = Transcript(output.stdout if terminal else sys.stderr)
    try:
        async with aclosing(client.activity(work.run, cursor=work.cursor)) as events:
            async for event in events:
                match event.body:
                    case Reported(result) if result.task_id == work.task_id:
                        return result
                    case Submitted():
                        pass
                    case Delta() | Replied(tool_calls=()) if not terminal:
                        pass
                    case body:
                        transcript.add(event.run_id, body)
    finally:
        transcript.end_line()
    raise asyncio.InvalidStateError("A feed that follows has no end.")
