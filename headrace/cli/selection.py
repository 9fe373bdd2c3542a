"""Which runs a command in bulk means."""

from codecs import BOM_UTF8
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import msgspec

from headrace.actors import intake
from headrace.bus.jetstream import Stored
from headrace.bus.queues import Delivery
from headrace.bus.requests import RefusedError
from headrace.cli import output
from headrace.cli.batches import is_taken_in, load_batch
from headrace.cli.progress import for_each
from headrace.cli.target import Target
from headrace.client import Client, runs
from headrace.errors import UsageError
from headrace.messages.wire import State, Task
from headrace.store.runs import checked_run


@dataclass(frozen=True, slots=True)
class Selection:
    runs: list[str]
    states: list[str]
    agent: str | None
    batch: Path | None
    batch_name: str | None

    @property
    def filters(self) -> bool:
        return bool(self.states or self.agent or self.batch)

    def check(self, *, may_be_all: bool = False) -> None:
        if self.runs and self.filters:
            raise UsageError("Name runs, or choose them with --state, --of and --batch, and not both.")
        if not (self.runs or self.filters or may_be_all):
            raise UsageError("Name a run, or choose runs with --state, --of or --batch.")
        if self.batch_name and not self.batch:
            raise UsageError("--batch-name needs --batch.")
        for state in self.states:
            if state.lower() not in get_args(State):
                raise UsageError(f"There is no state {state!r}. The states are: {', '.join(get_args(State))}.")

    def has_state(self, state: str) -> bool:
        return not self.states or state in map(str.lower, self.states)


async def select(
    target: Target, client: Client, selection: Selection, *, take_in: bool = False
) -> dict[str, set[str] | None]:
    """Each run that may be meant, with its tasks that are in the batch. The caller checks its state when it acts.

    With `take_in`, the tasks that no supervisor has got to are first given their runs.
    """
    deployment = client.deployment
    agent = (selection.agent or target.agent_name or "").lower() or None
    task_ids = None
    if selection.batch:
        tasks = await load_batch(client, selection.batch, selection.batch_name, agent, check=False)
        task_ids = dict.fromkeys(task.task_id for task in tasks)
    for run in selection.runs:
        await checked_run(deployment, run)
    if take_in and selection.has_state("pending"):
        await _take_in(client, selection, agent, task_ids)
    if selection.runs:
        return dict.fromkeys(selection.runs)
    if task_ids is None:
        found = await runs.latest(deployment, None)
        return {run.run_id: None for run in found if selection.has_state(run.state) and agent in (None, run.agent)}
    chosen: dict[str, set[str]] = {}
    for task_id, marker in zip(task_ids, await for_each(list(task_ids), deployment.index.marker), strict=True):
        if marker:
            chosen.setdefault(marker.run, set()).add(task_id)
    return dict(chosen)


async def _take_in(client: Client, selection: Selection, agent: str | None, task_ids: dict[str, None] | None) -> None:
    """As intake would. It still gets each of these messages, and then finds nothing left to do."""
    deployment, queue = client.deployment, intake.queue(client.deployment)
    published = list(await deployment.index.agents())

    def is_meant(task: Task) -> bool:
        if task_ids is not None:
            return task.task_id in task_ids
        if selection.runs:
            return task.run_id in selection.runs
        # A task with a `run_id` names no agent, and taking in one too many does no harm.
        return agent is None or bool(task.run_id) or [agent] == ([task.agent.lower()] if task.agent else published)

    async def admit(stored: Stored, task: Task) -> bool:
        await queue.handle(Delivery(stored, False, None))
        if await is_taken_in(client, task.task_id):
            return True
        # Refused, as when its agent is not published yet. Left in the stream, it could still start later.
        with suppress(RefusedError):
            await deployment.bus.api(f"STREAM.MSG.DELETE.{queue.stream}", {"seq": stored.seq, "no_erase": True})
        return False

    meant: list[tuple[Stored, Task]] = []
    after = 0
    while stored := await deployment.bus.next(queue.stream, queue.subject, after):
        after = stored.seq
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            if is_meant(task := msgspec.json.decode(stored.data.removeprefix(BOM_UTF8), type=Task)):
                meant.append((stored, task))
    if refused := (await for_each(meant, lambda each: admit(*each))).count(False):
        output.note(f"Of the tasks that were queued, {refused:,} could not have started here, and are now failed.")
