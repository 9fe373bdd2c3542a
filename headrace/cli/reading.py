"""`runs`, `show` and `tail`."""

from contextlib import aclosing
from datetime import UTC, datetime

from headrace.cli import output
from headrace.cli.target import Target
from headrace.cli.transcript import Transcript, cost
from headrace.client import Client
from headrace.client.activity import NOW, START
from headrace.messages.entries import Reported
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
        created = datetime.fromtimestamp(run.created_at, UTC).astimezone().strftime("%Y-%m-%d %H:%M:%S")
        rows.append((run.run_id, run.state, run.agent or "-", created, " ".join(run.text.split())[:_TEXT_CHARS]))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        output.line("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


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


async def tail(target: Target, run: str | None, cursor: str | None, follow: bool | None) -> None:
    transcript = Transcript(output.stdout, many_runs=run is None)
    cursor = cursor or (START if run or follow is False else NOW)
    async with target.client() as client:
        until_rest = run if follow is None else None
        end = await _rest(client, until_rest) if until_rest else None
        async with aclosing(client.activity(run, cursor=cursor, follow=follow is not False and not end)) as events:
            async for event in events:
                if target.json:
                    output.json(event)
                else:
                    transcript.add(event.run_id, event.body)
                reported = isinstance(event.body, Reported) and not end
                if until_rest and reported and await _rest(client, until_rest) == int(event.cursor):
                    return


async def _rest(client: Client, run_id: str) -> int | None:
    """If the run has nothing to do, the sequence of its last result."""
    run, entries = await load(client.deployment, run_id)
    if run.turn or run.owed:
        return None
    return max((entry.seq for entry in entries if isinstance(entry.body, Reported)), default=None)
