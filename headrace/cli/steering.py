"""The commands that act on runs and revisions. Like those of `app`, each imports its code when it runs."""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

from headrace.cli.command import Target, command
from headrace.cli.options import Batch, BatchName, Files, InState, OfAgent, Person, RunId, RunIds, Sender, Wait

app = typer.Typer()

RequestId = Annotated[str | None, Option(metavar="ID", help="Which request, if the run has several.")]
Reason = Annotated[str | None, Argument(metavar="[TEXT]", help="A reason or a remark.")]
AgentName = Annotated[str | None, Argument(metavar="[NAME]", help="By default, that of --agent or the only one.")]


@command(app)
async def send(
    target: Target,
    run: RunId,
    text: Annotated[str, Argument(metavar="TEXT", help="The message, or - to read it from stdin.")],
    on_busy: Annotated[
        Literal["queue", "steer", "refuse"] | None,
        Option(help="If the run is in a turn. By default, as its agent says."),
    ] = None,
    file: Files = None,
    sender: Sender = None,
    wait: Wait = False,
) -> int:
    """Send a run another message."""
    from headrace.cli.conversation import send

    options = {"on_busy": on_busy} if on_busy else None
    return await send(target, text, wait, run_id=run, files=file, principal=sender, options=options)


@command(app)
async def answer(
    target: Target,
    run: RunId,
    text: Annotated[str, Argument(metavar="TEXT", help="The answer, or - to read it from stdin.")],
    request: RequestId = None,
    person: Person = None,
) -> None:
    """Answer the question that a run waits on."""
    from headrace.cli.people import decide
    from headrace.cli.tasks import task_text

    await decide(target, run, request, task_text(text), None, person)


@command(app)
async def approve(
    target: Target, run: RunId, text: Reason = None, request: RequestId = None, person: Person = None
) -> None:
    """Approve what a run waits on."""
    from headrace.cli.people import decide

    await decide(target, run, request, text, True, person)


@command(app)
async def deny(
    target: Target, run: RunId, text: Reason = None, request: RequestId = None, person: Person = None
) -> None:
    """Deny what a run waits on. The model is told, and goes on."""
    from headrace.cli.people import decide

    await decide(target, run, request, text, False, person)


@command(app)
async def clear(target: Target, run: RunId, wait: Wait = False) -> int:
    """Have a run's model forget the conversation. The journal keeps it."""
    from headrace.cli.conversation import order

    return await order(target, run, "clear", wait)


@command(app)
async def compact(target: Target, run: RunId, wait: Wait = False) -> int:
    """Replace a run's conversation with a summary. The journal keeps it."""
    from headrace.cli.conversation import order

    return await order(target, run, "compact", wait)


@command(app)
async def retire(target: Target, run: RunId) -> None:
    """Close a run for good, cancel its tasks, and free its address."""
    from headrace.cli.conversation import retire

    await retire(target, run)


@command(app)
async def cancel(
    target: Target,
    runs: RunIds = None,
    queued: Annotated[bool, Option("--queued", help="With RUN: also the tasks that wait behind its turn.")] = False,
    state: InState = None,
    of: OfAgent = None,
    batch: Batch = None,
    batch_name: BatchName = None,
) -> None:
    """Stop a run's turn and the call in progress, or do so in bulk."""
    from headrace.cli.bulk import cancel
    from headrace.cli.selection import Selection

    await cancel(target, Selection(runs or [], state or [], of, batch, batch_name), queued)


@command(app)
async def retry(
    target: Target,
    runs: RunIds = None,
    state: InState = None,
    of: OfAgent = None,
    batch: Batch = None,
    batch_name: BatchName = None,
    wait: Wait = False,
) -> int:
    """Go on from where a turn failed or was cancelled, or do so in bulk."""
    from headrace.cli.bulk import retry
    from headrace.cli.selection import Selection

    return await retry(target, Selection(runs or [], state or [], of, batch, batch_name), wait)


@command(app)
async def move(
    target: Target,
    runs: RunIds = None,
    stalled: Annotated[bool, Option("--stalled", help="Only runs that wait for a host of old code.")] = False,
    state: InState = None,
    of: OfAgent = None,
    batch: Batch = None,
    batch_name: BatchName = None,
) -> None:
    """Move turns to their agent's current revision. Their approvals are withdrawn."""
    from headrace.cli.bulk import move
    from headrace.cli.selection import Selection

    await move(target, Selection(runs or [], state or [], of, batch, batch_name), stalled)


@command(app)
async def revisions(target: Target, name: AgentName = None) -> None:
    """List the revisions that an agent has had, the newest first."""
    from headrace.cli.versions import revisions

    await revisions(target, name)


@command(app)
async def rollback(
    target: Target,
    name: AgentName = None,
    to: Annotated[str | None, Option(metavar="REVISION", help="By default, the one that the current replaced.")] = None,
) -> None:
    """Give an agent's new turns an earlier revision."""
    from headrace.cli.versions import rollback

    await rollback(target, name, to)
