"""`runs`, `show` and `tail`."""

from contextlib import aclosing

from headrace.cli import output
from headrace.cli.requests import how_to_answer
from headrace.cli.target import Target
from headrace.cli.transcript import Transcript, cost
from headrace.cli.waiting import Waiter, stall_note
from headrace.client import Client
from headrace.client.activity import NOW, START
from headrace.messages.entries import Reported
from headrace.messages.retention import Release
from headrace.store.runs import load

_TEXT_CHARS = 60


async def runs(target: Target, limit: int) -> None:
    async with target.client() as client:
        found = await client.runs(limit)
    if target.json:
        output.json(found)
        return
    if not found:
        output.note(f"No runs are in {'this deployment' if target.nats else target.data_folder}.")
        return
    rows = [("RUN", "STATE", "AGENT", "CREATED", "TASK")]
    for run in found:
        created = output.moment(run.created_at)
        rows.append((run.run_id, run.state, run.agent or "-", created, " ".join(run.text.split())[:_TEXT_CHARS]))
    output.table(rows)


async def show(target: Target, run: str) -> None:
    async with target.client() as client:
        view = await client.show(run)
    if target.json:
        output.json(view)
        return
    output.line(f"Run {run} of {view.agent or 'no agent'}: {view.state}, {view.steps} steps, {cost(view.usage)}\n")
    transcript = Transcript(output.stdout)
    for entry in view.entries:
        transcript.add(run, entry.body)
    if view.parent:
        output.line(f"\nThis is a child of run {view.parent}.")
    elif view.requests:
        output.line(f"\nIt waits for:\n{how_to_answer(run, view.requests, target.flags)}", "yellow")
    for stall in view.stalls:
        output.line(f"\nIt is held up. {stall_note(stall, target)}", "red")
    for lost in view.undelivered:
        output.line(f"\nA reply to {lost.destination} was given up after {lost.sent} parts. {lost.error}", "red")


async def tail(target: Target, run: str | None, cursor: str | None, follow: bool | None) -> None:
    transcript = Transcript(output.stdout, many_runs=run is None)
    cursor = cursor or (START if run or follow is False else NOW)
    async with target.client() as client:
        until_rest = run if follow is None else None
        end = await _rest(client, until_rest) if until_rest else None
        async with (
            aclosing(client.activity(run, cursor=cursor, follow=follow is not False and not end)) as events,
            Waiter(client, target).watching(run),
        ):
            async for event in events:
                if target.json:
                    output.json(event)
                else:
                    transcript.add(event.run_id, event.body)
                reported = isinstance(event.body, Reported) and not end
                if until_rest and reported and await _rest(client, until_rest) == int(event.cursor):
                    return


async def _rest(client: Client, run_id: str) -> int | None:
    """If the run has nothing to do, or waits for a person, the sequence of its last result."""
    run, entries = await load(client.deployment, run_id)
    # A release comes after the last result, and nothing would make `tail` look again.
    if not run.at_rest or any(not isinstance(owed.body, Release) for owed in run.owed.values()):
        return None
    return max((entry.seq for entry in entries if isinstance(entry.body, Reported)), default=None)
