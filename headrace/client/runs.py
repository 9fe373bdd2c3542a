"""Reading runs from their journals. No actor needs to be up."""

import asyncio
import logging
from contextlib import aclosing

from msgspec import Struct

from headrace import ids, subjects
from headrace.bus import reader
from headrace.client.control import open_requests, parent_of
from headrace.client.posts import undelivered
from headrace.client.stalls import Lookout, Stall
from headrace.errors import DamagedError, NewerFormatError, PrunedError
from headrace.messages.entries import Entry, Rejected, Submitted, Tell
from headrace.messages.posts import Undelivered
from headrace.messages.wire import Request, Result, State, Usage
from headrace.store.deployment import Deployment
from headrace.store.journal import is_pruned
from headrace.store.results import find_result
from headrace.store.runs import load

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
    requests: tuple[Request, ...] = ()
    """What it needs of people now, for itself and for its children."""
    revision: str | None = None
    """That of the turn in progress."""
    parent: str | None = None
    children: tuple[str, ...] = ()
    stalls: tuple[Stall, ...] = ()
    """The actors that it needs now and that are not up."""
    undelivered: tuple[Undelivered, ...] = ()
    """What a bridge gave up on saying for it."""


async def view(deployment: Deployment, run_id: str) -> RunView:
    run, entries = await load(deployment, run_id)
    return RunView(
        run_id,
        run.state,
        _agent(entries[0]),
        run.steps,
        run.spent.usage,
        run.result,
        entries,
        requests=open_requests(run),
        revision=run.turn.plan.revision if run.turn else None,
        parent=parent_of(entries),
        children=children_of(entries),
        stalls=await Lookout(deployment).stalls(run),
        undelivered=await undelivered(deployment, run_id),
    )


def children_of(entries: list[Entry]) -> tuple[str, ...]:
    tells = (entry.body for entry in entries if isinstance(entry.body, Tell))
    return tuple(dict.fromkeys(tell.run for tell in tells if isinstance(tell.fact, Submitted)))


async def latest(deployment: Deployment, limit: int | None) -> list[RunSummary]:
    """By their latest task, from the newest back."""
    found: list[RunSummary] = []
    task_keys: dict[str, str] = {}
    passed: set[str] = set()
    knows_pruned = False
    async with aclosing(deployment.index.latest_markers()) as markers:
        async for task_key, marker in markers:
            if marker.run not in passed:
                task_keys.setdefault(marker.run, task_key)
            if limit is not None and len(found) + len(task_keys) >= limit:
                found += await _summaries(deployment, task_keys)
                if len(found) >= limit:
                    return found[:limit]
                passed |= task_keys.keys() | (set() if knows_pruned else await _pruned_runs(deployment))
                task_keys, knows_pruned = {}, True
    return found + await _summaries(deployment, task_keys)


async def _pruned_runs(deployment: Deployment) -> set[str]:
    """Their markers stay, and there may be many."""
    names, runs = deployment.names, set()
    for shard in range(names.shards):
        fates = reader.read(deployment.bus, names.run_stream(shard), names.entries(shard, lane=subjects.FATE_LANE))
        async with aclosing(fates):
            runs |= {names.run_and_lane(stored.subject)[0] async for stored in fates if is_pruned(stored)}
    return runs


async def _summaries(deployment: Deployment, task_keys: dict[str, str]) -> list[RunSummary]:
    slots = asyncio.Semaphore(_PARALLEL_READS)

    async def summarise(run: str, task_key: str) -> RunSummary | None:
        async with slots:
            opening = await deployment.journal.first(run, subjects.INBOX_LANE)
            if opening is None or not isinstance(task := opening.body, Submitted | Rejected):
                return None
            state = await _state(deployment, run, task_key, task.task_id)
        text = task.text if isinstance(task, Submitted) else task.sent
        if isinstance(task, Submitted) and task.origin:
            text = f"(fork of {task.origin.run} at step {task.origin.step})"
        return RunSummary(run, state, _agent(opening), opening.at, text[:_TITLE_CHARS])

    async def if_readable(run: str, task_key: str) -> RunSummary | None:
        try:
            return await summarise(run, task_key)
        except PrunedError:
            return None
        except (DamagedError, NewerFormatError) as error:
            log.warning("Run %s is left out. %s", run, error)
            return None

    found = await asyncio.gather(*(if_readable(run, task_key) for run, task_key in task_keys.items()))
    return [summary for summary in found if summary]


async def _state(deployment: Deployment, run: str, task_key: str, first_task_id: str) -> State:
    """The result of a run's only task is the run's state. Of anything more, only the fold can tell."""
    if task_key == ids.key(first_task_id):
        result = await find_result(deployment, run, task_key)
        if result and result.state != "waiting":
            return "retired" if await deployment.journal.tail(run, subjects.RETIRE_LANE) else result.state
    return (await load(deployment, run))[0].state


def _agent(opening: Entry) -> str | None:
    return opening.body.plan.agent if isinstance(opening.body, Submitted) else None
