"""`actors` and `actors drain`. Each imports its code when it runs."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from headrace.cli import output
from headrace.cli.command import Target, command

if TYPE_CHECKING:
    from headrace.messages.presence import Presence

app = typer.Typer(rich_markup_mode=None)

_GONE_AFTER_CALLS = 3


@command(app, default=True)
async def actors(
    target: Target,
    wait_secs: Annotated[float, Option(min=0, max=60, help="How long actors get to answer.")] = 0.5,
) -> None:
    """List the actors that are alive, and the work that waits for them; or drain some."""
    async with target.client() as client:
        alive, queues = await client.actors(wait_secs), await client.queues()
    if target.json:
        output.json({"actors": alive, "queues": queues})
        return
    if alive:
        output.table([("NAME", "KIND", "POOL", "STATE", "RUNS", "SINCE", "PID", "ID"), *map(_row, alive)])
        for actor in (actor for actor in alive if actor.trouble):
            output.line(f"{actor.name} takes no new runs. {actor.trouble}", "red")
    else:
        output.note(f"No actor is up. To start them: headrace up{target.flags}")
    if queues:
        output.line()
        rows = [(queue.name, queue.pool, str(queue.waiting), str(queue.taken)) for queue in queues]
        output.table([("QUEUE", "POOL", "WAITING", "TAKEN"), *rows])


@command(app)
async def drain(
    target: Target,
    name: Annotated[str, Argument(metavar="NAME", help="Every process with this name, or the one with this id.")],
    wait: Annotated[bool, Option(help="Return only when they have stopped.")] = True,
) -> None:
    """Have actors finish their calls, take no more, and stop. An executor's runs go on at the others."""
    from headrace.client.actors import still_up

    async with target.client() as client:
        drained = await client.drain(name)
        unanswered = 0
        while wait and unanswered < _GONE_AFTER_CALLS:
            unanswered = 0 if await still_up(client.deployment, drained) else unanswered + 1
    if target.json:
        output.json({"actors": drained, "stopped": wait})
    else:
        kinds = ", ".join(dict.fromkeys(actor.kind for actor in drained))
        output.line(f"{drained[0].name} {'has stopped' if wait else 'is draining'}: {kinds}.")


def _row(actor: "Presence") -> tuple[str, ...]:
    runs = f"{actor.busy}/{actor.capacity}" if actor.capacity else "-"
    return actor.name, actor.kind, actor.pool, actor.state, runs, output.moment(actor.since), str(actor.pid), actor.id
