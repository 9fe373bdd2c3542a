"""One pass over the run streams, which keeps a few numbers of each run.

Nothing is folded. A run has ended when each of its tasks has a last result, which also holds for a damaged journal.
"""

import logging
from array import array
from contextlib import aclosing
from dataclasses import dataclass, field

import msgspec

from headrace import subjects
from headrace.bus import reader
from headrace.bus.jetstream import Stored
from headrace.errors import DamagedError, NewerFormatError
from headrace.messages.entries import Body, Rejected, Reported, Submitted
from headrace.messages.retention import Pruned, short_key
from headrace.store.deployment import Deployment
from headrace.store.journal import is_pruned

log = logging.getLogger("headrace")

_REPORTS = subjects.result_lane("")


@dataclass(slots=True)
class Seen:
    id: str
    agent: str | None = None
    parent: str | None = None
    result_state: str | None = None
    retired: bool = False
    unreadable: bool = False
    tasks: dict[str, bool] = field(default_factory=dict)
    """By short key: whether its result is the run's state, as that of a command is not."""
    unanswered: set[str] = field(default_factory=set)
    """Those of them that have no last result."""
    last_at: float = 0
    size_bytes: int = 0
    inbox_seq: int = 0
    fate_seq: int = 0
    sealed: bool = False
    """Whether its inbox has `Pruned`."""
    announced: bool = False
    """Whether the fate lane says so too."""
    entries: "array[int]" = field(default_factory=lambda: array("Q"))
    """The sequences of all but those two."""
    busy_since: float = 0
    """While workers may have something to do for it."""
    call_secs: float = 0
    """How long one of its commands may take."""

    @property
    def state(self) -> str | None:
        return "retired" if self.retired else self.result_state

    @property
    def has_ended(self) -> bool:
        return bool(self.tasks) and not (self.unreadable or self.unanswered)

    @property
    def is_removed(self) -> bool:
        return self.sealed and self.announced and not self.entries


class _Queued(msgspec.Struct):
    task_id: str = ""
    run_id: str | None = None


async def awaited(deployment: Deployment) -> set[str]:
    """The short key and the run of each task that intake has not finished with."""
    bus, names = deployment.bus, deployment.names
    found: set[str] = set()
    async with aclosing(reader.step(bus, names.task_stream, names.tasks)) as tasks:
        async for stored in tasks:
            try:
                task = msgspec.json.decode(stored.data, type=_Queued)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                continue
            found |= {short_key(task.task_id), task.run_id or ""}
    return found


async def survey(deployment: Deployment, shard: int) -> dict[str, Seen]:
    names = deployment.names
    runs: dict[str, Seen] = {}
    async with aclosing(reader.read(deployment.bus, names.run_stream(shard), names.entries(shard))) as entries:
        async for stored in entries:
            run_id, lane = names.run_and_lane(stored.subject)
            if run_id in runs or names.is_entry(stored.subject):
                await _note(deployment, runs.get(run_id) or runs.setdefault(run_id, Seen(run_id)), lane, stored)
    return runs


async def _note(deployment: Deployment, run: Seen, lane: str, stored: Stored) -> None:
    if lane == subjects.FATE_LANE:
        run.fate_seq, run.announced = stored.seq, is_pruned(stored)
        if not run.announced:
            run.entries.append(stored.seq)
        return
    if lane == subjects.INBOX_LANE and is_pruned(stored):
        seal = (await deployment.journal.decode(stored)).body
        assert isinstance(seal, Pruned)
        run.sealed, run.tasks = True, dict.fromkeys(seal.tasks, True)
        return
    run.entries.append(stored.seq)
    run.size_bytes += len(stored.data)
    run.retired |= lane == subjects.RETIRE_LANE
    if lane != subjects.CLOCK_LANE or not run.has_ended:  # A timer can fire long after its turn.
        run.last_at = stored.at
    run.busy_since = stored.at if run.has_ended else run.busy_since or stored.at
    if lane == subjects.INBOX_LANE:
        run.inbox_seq = stored.seq
    elif not lane.startswith(_REPORTS):
        return
    try:
        _understand(run, (await deployment.journal.decode(stored)).body)
    except (DamagedError, NewerFormatError) as error:
        log.warning("Run %s cannot be judged, and stays. %s", run.id, error)
        run.unreadable = True


def _understand(run: Seen, body: Body) -> None:
    if isinstance(body, Submitted | Rejected):
        if (key := short_key(body.task_id)) not in run.tasks:
            run.tasks[key] = isinstance(body, Rejected) or body.command in (None, "retry")
            run.unanswered.add(key)
        if isinstance(body, Submitted):
            run.agent, run.call_secs = body.plan.agent, body.plan.workspace.policy.max_timeout_secs
            run.parent = body.parent.run if body.parent else run.parent
    elif isinstance(body, Reported):
        key, state = short_key(body.result.task_id), body.result.state
        if state == "waiting":
            run.busy_since = 0
        else:
            run.unanswered.discard(key)
            run.result_state = state if run.tasks.get(key) else run.result_state or state
