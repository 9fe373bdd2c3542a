"""Removing a family's journals. Only a new task can move a run that has ended, so its inbox is sealed first."""

from functools import partial

from headrace import subjects
from headrace.messages.base import FORMAT, encode
from headrace.messages.entries import Envelope
from headrace.messages.retention import Pruned
from headrace.pruning.side_by_side import each
from headrace.pruning.survey import Seen
from headrace.store.deployment import Deployment
from headrace.store.journal import is_pruned

_MAX_TASKS = 50_000
"""So that their keys fit one message."""


async def remove(deployment: Deployment, family: list[Seen]) -> list[Seen]:
    """Those that are gone: none, if the first has got a task since it was seen."""
    gone = []
    for run in family:
        note = encode(Envelope(FORMAT, body=Pruned(tuple(run.tasks)[-_MAX_TASKS:])))
        if not (run.sealed or await _seal(deployment, run, note)):
            break
        await _announce(deployment, run, note)
        await _empty(deployment, run)
        gone.append(run)
    return gone


async def _seal(deployment: Deployment, run: Seen, note: bytes) -> bool:
    bus, names = deployment.bus, deployment.names
    inbox = names.entry(run.id, subjects.INBOX_LANE)
    if await bus.append(inbox, note, run.inbox_seq):
        return True
    last = await bus.last(names.run_stream(names.shard(run.id)), inbox)
    return bool(last and is_pruned(last))


async def _announce(deployment: Deployment, run: Seen, note: bytes) -> None:
    """On the lane that confined keys can read."""
    bus, names = deployment.bus, deployment.names
    fate, tail = names.entry(run.id, subjects.FATE_LANE), run.fate_seq
    while not (run.announced or await bus.append(fate, note, tail)):
        last = await bus.last(names.run_stream(names.shard(run.id)), fate)
        if last and is_pruned(last):
            return
        tail = last.seq if last else 0


async def _empty(deployment: Deployment, run: Seen) -> None:
    """Entry by entry, since the cost of a purge with a wildcard grows with the stream."""
    stream = deployment.names.run_stream(deployment.names.shard(run.id))
    await each(partial(deployment.bus.delete, stream), run.entries, at_once=8)
