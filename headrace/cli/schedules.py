"""`schedules`, `schedules history` and `schedules trigger`. Each imports its code when it runs."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from headrace.cli import output
from headrace.cli.command import Target, command
from headrace.cli.options import Sender
from headrace.errors import UsageError

if TYPE_CHECKING:
    from headrace.client.schedules import ScheduleInfo
    from headrace.messages.schedules import Firing

app = typer.Typer(rich_markup_mode=None)

Name = Annotated[str, Argument(metavar="SCHEDULE")]
Of = Annotated[str | None, Option(metavar="NAME", help="A published agent; by default that of --agent, or any.")]

_WENT_WRONG = ("failed", "cancelled", "skipped", "missed")


@command(app, default=True)
async def schedules(
    target: Target,
    count: Annotated[int, Option("--next", metavar="N", help="How many of each one's next times to show.")] = 1,
    of: Of = None,
) -> None:
    """List the published schedules with their next times; or show one's history, or trigger it."""
    async with target.client() as client:
        found = await client.schedules(of or target.agent_name, next_times=count)
        if target.json:
            output.json({"schedules": found})
        elif not found:
            output.note("No published agent has a schedule. Add [[schedules]] to headrace.toml, and publish it.")
        else:
            rows = [row for info in found for row in _rows(info)]
            output.table([("AGENT", "SCHEDULE", "WHEN", "NEXT", "LAST", "DESTINATION"), *rows])
            if not any(actor.kind == "scheduler" for actor in await client.actors()):
                output.note(f"No scheduler is up, so none of these fires. To start one: headrace up{target.flags}")


@command(app)
async def history(target: Target, name: Name, limit: Annotated[int, Option(min=1)] = 20, of: Of = None) -> None:
    """List a schedule's firings, the latest first."""
    async with target.client() as client:
        firings = await client.firings(name, of or target.agent_name, limit=limit)
    if target.json:
        output.json({"firings": firings})
    elif firings:
        output.table([("DUE", "CAUSE", "STATE", "RUN", "DETAIL"), *map(_row, firings)])
    else:
        output.note(f"{name} has not fired yet.")


@command(app)
async def trigger(
    target: Target,
    name: Name,
    trigger_id: Annotated[str | None, Option("--id", metavar="ID", help="The same id never fires twice.")] = None,
    given: Annotated[str | None, Option("--with", metavar="JSON", help="Data for the model, or `prepare`.")] = None,
    sender: Sender = None,
    of: Of = None,
) -> int:
    """Fire a schedule now, under its overlap policy."""
    import msgspec

    try:
        data = None if given is None else msgspec.json.decode(given)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"""--with is not JSON: {error}. Write it as in --with '{{"build": 7}}'.""") from None
    async with target.client() as client:
        agent = of or target.agent_name
        firing = await client.trigger(name, agent, trigger_id=trigger_id, data=data, principal=sender)
    if target.json:
        output.json(firing)
    elif firing.state == "pending":
        output.line(f"The trigger is stored, and waits for a scheduler. To start one: headrace up{target.flags}")
    else:
        output.line(f"{firing.id}: {firing.state}. {firing.detail or ''}".rstrip())
        for run_id in firing.run_ids:
            output.line(f"headrace tail {run_id}{target.flags}", "dim")
    return int(firing.state in _WENT_WRONG)


def _rows(info: "ScheduleInfo") -> list[tuple[str, ...]]:
    from headrace.schedules import times

    schedule = info.schedule
    when = f"{schedule.cron} ({schedule.timezone})" if schedule.cron else "once" if schedule.at else "when triggered"
    idle = "-" if not (schedule.cron or schedule.at) else "none" if info.clock else "clock off"
    first, *later = [f"{times.local(schedule, each):%a %Y-%m-%d %H:%M %Z}" for each in info.next_times] or [idle]
    last = info.last.state if info.last else "-"
    row = (info.agent, schedule.name, when, first, last, schedule.destination or "-")
    return [row, *(("", "", "", each, "", "") for each in later)]


def _row(firing: "Firing") -> tuple[str, ...]:
    run, *others = firing.run_ids or ("-",)
    run += f" and {len(others)} more" if others else ""
    return output.moment(firing.due), firing.cause, firing.state, run, " ".join((firing.detail or "").split())
