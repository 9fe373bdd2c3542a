"""Reading runs from their journals. No actor needs to be up."""

import asyncio
import logging
from contextlib import aclosing

from msgspec import Struct

from headrace import ids, subjects
from headrace.errors import DamagedError, NewerFormatError, UsageError
from headrace.messages.entries import Entry, Rejected, Submitted
from headrace.messages.wire import Result, State, Usage
from headrace.run.fold import apply
from headrace.run.state import Run
from headrace.store.deployment import Deployment
from headrace.store.results import find_result

log = logging.getLogger("headrace")

_TITLE_CHARS = 200
_PARALLEL_READS = 32


class RunSummary(Struct, frozen=True):
    run_id: str
    state: State
    agent: str | None
    created_at: float
    """In Unix seconds."""
    text: str
    """The start of its first task."""


class RunView(Struct, frozen=True):
    run_id: str
    state: State
    agent: str | None
    steps: int
    usage: Usage
    """Of all its turns."""
    result: Result | None
    """That of the last turn to end."""
    entries: list[Entry]


async def load(deployment: Deployment, run_id: str) -> tuple[Run, list[Entry]]:
    run = Run(run_id)
    async with aclosing(deployment.journal.read(await checked_run(deployment, run_id))) as journal:
        entries = [entry async for entry in journal]
    for entry in entries:
        apply(run, entry)
    return run, entries


async def checked_run(deployment: Deployment, run_id: str) -> str:
    if not (ids.is_run_id(run_id) and await deployment.journal.tail(run_id, ">")):
        raise UsageError(f"There is no run {run_id!r} here. `headrace runs` lists them; give it the same --agent.")
    return run_id


async def view(deployment: Deployment, run_id: str) -> RunView:
    run, entries = await load(deployment, run_id)
    return RunView(run_id, run.state, _agent(entries[0]), run.steps, run.usage, run.result, entries)


async def latest(deployment: Deployment, limit: int) -> list[RunSummary]:
    """By their latest task, from the newest back."""
    task_keys: dict[str, str] = {}
    async with aclosing(deployment.index.latest_markers()) as markers:
        async for task_key, marker in markers:
            if len(task_keys) >= limit:
                break
            task_keys.setdefault(marker.run, task_key)
    slots = asyncio.Semaphore(_PARALLEL_READS)

    async def summarise(run: str, task_key: str) -> RunSummary | None:
        async with slots:
            opening = await deployment.journal.first(run, subjects.INBOX_LANE)
            if opening is None or not isinstance(task := opening.body, Submitted | Rejected):
                return None
            result = await find_result(deployment, run, task_key)
            # A cancelled task may have been queued behind a turn that goes on. Only the fold can tell.
            state = result.state if result and result.state != "cancelled" else (await load(deployment, run))[0].state
        text = task.text if isinstance(task, Submitted) else task.sent
        return RunSummary(run, state, _agent(opening), opening.at, text[:_TITLE_CHARS])

    async def if_readable(run: str, task_key: str) -> RunSummary | None:
        try:
            return await summarise(run, task_key)
        except (DamagedError, NewerFormatError) as error:
            log.warning("Run %s is left out. %s", run, error)
            return None

    found = await asyncio.gather(*(if_readable(run, task_key) for run, task_key in task_keys.items()))
    return [summary for summary in found if summary]


def _agent(opening: Entry) -> str | None:
    return opening.body.plan.agent if isinstance(opening.body, Submitted) else None
