"""Removing a family's journals. Only a new task can move a run that has ended, so its inbox is sealed first."""

from headrace import subjects
from headrace.messages.base import FORMAT, encode
from headrace.messages.entries import Envelope
from headrace.messages.retention import Pruned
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
        sealed_at = run.sealed_at or await _seal(deployment, run, note)
        if not sealed_at:
            break
        await _announce(deployment, run, note)
        await _empty(deployment, run, sealed_at)
        gone.append(run)
    return gone


async def _seal(deployment: Deployment, run: Seen, note: bytes) -> int | None:
    bus, names = deployment.bus, deployment.names
    inbox = names.entry(run.id, subjects.INBOX_LANE)
    if seq := await bus.append(inbox, note, run.inbox_seq):
        return seq
    last = await bus.last(names.run_stream(names.shard(run.id)), inbox)
    return last.seq if last and is_pruned(last) else None


async def _announce(deployment: Deployment, run: Seen, note: bytes) -> None:
    """On the lane that confined keys can read."""
    bus, names = deployment.bus, deployment.names
    fate, tail = names.entry(run.id, subjects.FATE_LANE), run.fate_seq
    while not (run.announced or await bus.append(fate, note, tail)):
        last = await bus.last(names.run_stream(names.shard(run.id)), fate)
        if last and is_pruned(last):
            return
        tail = last.seq if last else 0


async def _empty(deployment: Deployment, run: Seen, sealed_at: int) -> None:
    bus, names = deployment.bus, deployment.names
    stream, entries = names.run_stream(names.shard(run.id)), names.entry(run.id)
    await bus.purge(stream, entries, sealed_at - 1)
    after = sealed_at
    while after < run.last_seq and (late := await bus.next(stream, entries, after)):
        after = late.seq
        if not (late.subject == names.entry(run.id, subjects.FATE_LANE) and is_pruned(late)):
            await bus.delete(stream, late.seq)
