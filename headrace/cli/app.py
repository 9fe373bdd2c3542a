"""The commands and their options. Each imports its code when it runs, so that `--help` stays quick."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from headrace.cli import (
    actors,
    administration,
    chatting,
    configuring,
    console,
    health,
    mcp,
    pruning,
    querying,
    schedules,
    steering,
    workspaces,
)
from headrace.cli.command import Target, command
from headrace.cli.options import (
    Autonomy,
    Batch,
    BatchName,
    Files,
    Model,
    Person,
    Ref,
    RunId,
    Sandbox,
    Sender,
    Source,
    Wait,
)

app = typer.Typer(
    help="Run AI agents that survive the death of any process.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(chatting.app)
app.add_typer(steering.app)
app.add_typer(workspaces.app)
app.add_typer(querying.app)
app.add_typer(console.app)
app.add_typer(configuring.app)
app.add_typer(administration.app)
app.add_typer(pruning.app)
app.add_typer(health.app)
app.add_typer(mcp.app, name="mcp")
app.add_typer(actors.app, name="actors")
app.add_typer(schedules.app, name="schedules")

Drain = Annotated[
    float, Option(min=0, envvar="HEADRACE_DRAIN_SECS", help="How long calls in progress get to end after SIGTERM.")
]

Http = Annotated[
    str | None,
    Option(metavar="HOST:PORT", help="Where the console, API and webhooks listen. By default 127.0.0.1:8080."),
]

Name = Annotated[
    str | None, Option(envvar="HEADRACE_NAME", help="For `headrace actors` and the journal. By default, the host's.")
]
Capacity = Annotated[
    int, Option(metavar="RUNS", envvar="HEADRACE_CAPACITY", help="For how many runs the executor works at once.")
]


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"headrace {version('headrace')}")
        raise typer.Exit


@app.callback()
def _root(_: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False) -> None:
    pass


@command(app, project="tell")
async def run(
    target: Target,
    words: Annotated[list[str] | None, Argument(metavar="TEXT", help="The task, or - to read it from stdin.")] = None,
    model: Model = None,
    workspace: Annotated[Path | None, Option(metavar="DIR", help="Work in place in this folder.")] = None,
    source: Source = None,
    ref: Ref = None,
    resume: Annotated[
        bool, Option("--resume", help="`--resume [RUN] [TEXT]` continues a run, by default the last unfinished one.")
    ] = False,
    move: Annotated[bool, Option("--move", help="With --resume: go on under the agent as it is now.")] = False,
    file: Files = None,
    person: Person = None,
    sandbox: Sandbox = None,
    autonomy: Autonomy = None,
    drain_secs: Drain = 30,
) -> int:
    """Take one task to its end, hosting the actors that it needs."""
    server = target.server(find=False)
    from headrace.cli.run import Request, run

    request = Request(
        words or [], model, workspace, resume, sandbox, drain_secs, move, file or [], person, autonomy, source, ref
    )
    return await run(target, server, request)


@command(app)
async def verify(
    target: Target,
    workspace: Annotated[Path, Option(metavar="DIR", help="The folder to check.")] = Path(),
    run: Annotated[
        str | None, Option("--run", metavar="RUN", help="Run nothing: say if this run's evidence holds for the folder.")
    ] = None,
    sandbox: Sandbox = None,
) -> int:
    """Run a folder's tests and build with no model, or hold a run's evidence against its files."""
    server = target.server(find=False) if run is None else None
    from headrace.cli.verifying import compare, run_checks

    if server is None:
        return await compare(target, run or "", workspace, sandbox)
    return await run_checks(target, server, workspace, sandbox)


@command(app, project="tell")
async def up(
    target: Target,
    model: Model = None,
    without: Annotated[str, Option(metavar="KIND,...", help="Leave these actors to other processes.")] = "",
    http: Http = None,
    log_activity: Annotated[bool, Option("--log-activity", help="Log what runs do, on stderr.")] = False,
    reload: Annotated[bool, Option("--reload", help="Publish the agent's folder again whenever it changes.")] = False,
    clock: Annotated[bool, Option("--clock", help="With --reload: let the clock fire schedules.")] = False,
    sandbox: Sandbox = None,
    autonomy: Autonomy = None,
    name: Name = None,
    capacity: Capacity = 64,
    monitor: health.Monitor = None,
    drain_secs: Drain = 30,
) -> None:
    """Publish the agent and host every actor."""
    server = target.server(find=False)
    from headrace.cli.hosting import Process, up

    process = Process(model, sandbox, http, monitor, name, capacity, drain_secs)
    await up(target, server, process, without=without, autonomy=autonomy, log=log_activity, reload=reload, clock=clock)


@command(app, project="tell")
async def actor(
    target: Target,
    kinds: Annotated[list[str], Argument(metavar="KIND...", help="An actor such as executor, or a bridge.")],
    pool: Annotated[str | None, Option(metavar="NAME", help="Serve this pool, not the agent's.")] = None,
    http: Http = None,
    model: Model = None,
    sandbox: Sandbox = None,
    name: Name = None,
    capacity: Capacity = 64,
    monitor: health.Monitor = None,
    drain_secs: Drain = 30,
) -> None:
    """Host only these actors."""
    from headrace.cli.hosting import Process, actor

    await actor(target, Process(model, sandbox, http, monitor, name, capacity, drain_secs), kinds, pool)


@command(app, project="tell")
async def publish(target: Target, model: Model = None, sandbox: Sandbox = None, autonomy: Autonomy = None) -> None:
    """Make the agent's folder the revision that new turns get."""
    from headrace.cli.hosting import publish

    await publish(target, model, sandbox, autonomy)


@command(app, project="tell")
async def submit(
    target: Target,
    text: Annotated[str | None, Argument(metavar="[TEXT]", help="The task, or - to read it from stdin.")] = None,
    task_id: Annotated[str | None, Option(metavar="ID", help="The same id never starts work twice.")] = None,
    to: Annotated[str | None, Option(metavar="NAME", help="A published agent; by default that of --agent.")] = None,
    run: Annotated[str | None, Option("--run", metavar="RUN", help="Add a turn to this run.")] = None,
    address: Annotated[str | None, Option(help="Add a turn to the run at this address, or open one there.")] = None,
    file: Files = None,
    source: Source = None,
    ref: Ref = None,
    sender: Sender = None,
    batch: Batch = None,
    batch_name: BatchName = None,
    wait: Wait = False,
) -> int:
    """Publish a task, or a batch of them, for the actors that are up."""
    from headrace.errors import UsageError

    if batch:
        given = {"TEXT": text, "--task-id": task_id, "--run": run, "--address": address, "--file": file}
        given |= {"--from": source, "--ref": ref}
        if clash := next((name for name, value in given.items() if value), None):
            raise UsageError(f"--batch and {clash} do not go together. Put that on the file's lines.")
        from headrace.cli import batches

        return await batches.submit(target, batch, batch_name, to, sender, wait)
    if text is None or batch_name:
        raise UsageError('Say what to do: headrace submit "TEXT", or headrace submit --batch FILE.')
    from headrace.cli.tasks import submit, task_start

    start = task_start(source, ref)
    return await submit(
        target,
        text,
        wait,
        task_id=task_id,
        agent=to,
        run_id=run,
        address=address,
        files=file,
        principal=sender,
        start=start,
    )


@command(app)
async def tail(
    target: Target,
    run: Annotated[str | None, Argument(metavar="[RUN]", help="By default, every run.")] = None,
    cursor: Annotated[
        str | None,
        Option(help="`start`, `now`, or an event's cursor. By default `start` for one run and `now` for all."),
    ] = None,
    follow: Annotated[
        bool | None, Option(help="Go on for ever, or stop at what is stored. By default, until the run is at rest.")
    ] = None,
) -> None:
    """Replay activity from a cursor, then follow it live."""
    from headrace.cli.reading import tail

    await tail(target, run, cursor, follow)


@command(app)
async def runs(target: Target, limit: Annotated[int, Option(min=1)] = 50) -> None:
    """List runs, the latest first."""
    from headrace.cli.reading import runs

    await runs(target, limit)


@command(app)
async def show(target: Target, run: RunId) -> None:
    """Print one run."""
    from headrace.cli.reading import show

    await show(target, run)


@command(app, project="ignore")
async def init(
    target: Target,
    folder: Annotated[Path | None, Argument(metavar="[DIR]")] = None,
    bridge: Annotated[str | None, Option(metavar="NAME", help="Also print how to connect this platform.")] = None,
) -> None:
    """Make an agent's folder, by default in the working directory."""
    from headrace.cli.init import init

    init(target, folder or target.agent or Path(), bridge)


@command(app, project="tell")
async def doctor(target: Target, model: Model = None) -> int:
    """Check the agent, the model, the server and the sandbox."""
    from headrace.cli.doctor import doctor

    return await doctor(target, model)


@command(app, project="ignore")
async def demo(target: Target, model: Model = None) -> int:
    """Watch an agent repair a failing test while its executor is killed."""
    from headrace.cli.demo import demo

    return await demo(target, model)
