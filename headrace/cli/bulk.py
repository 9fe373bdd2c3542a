"""`cancel`, `retry` and `move`, for one run or many."""

from headrace import subjects
from headrace.cli import output
from headrace.cli.batches import note_if_nothing_is_up, print_results, send_all
from headrace.cli.conversation import can_retry, order
from headrace.cli.progress import Progress, for_each
from headrace.cli.selection import Selection, select
from headrace.cli.settling import Settler
from headrace.cli.target import Target
from headrace.client.stalls import Lookout
from headrace.client.tasks import new_task
from headrace.errors import UsageError
from headrace.messages.entries import CancelRequested, Reported
from headrace.messages.wire import Task
from headrace.run.state import Run


async def cancel(target: Target, selection: Selection, queued: bool) -> None:
    selection.check()
    queued = queued or selection.filters
    async with target.client() as client:
        chosen = await select(target, client, selection, take_in=queued)
        settler = Settler(client.deployment)

        async def stop(run_id: str) -> list[str]:
            run = await settler.read(run_id)
            only = chosen[run_id]
            meant = [task for task in _unfinished(run, queued) if only is None or task in only]
            meant *= selection.has_state(run.state)
            for task_id in meant:
                await client.deployment.journal.push(run_id, subjects.CONTROL_LANE, CancelRequested(task_id))
            # A key that may not write orders leaves the results owed, and children to be told, until a supervisor does.
            run = await settler.settle(run_id)
            ending = [task for task in _unfinished(run, queued) if task in meant]
            owed = (each.body for each in run.owed.values())
            unwritten = {body.result.task_id: body.result for body in owed if isinstance(body, Reported)}
            results = [unwritten.get(task_id) or await client.result(task_id) for task_id in meant]
            ended = [result.task_id for result in results if result and result.state == "cancelled"]
            return [task for task in meant if task in ended or task in ending]

        stopped = dict(zip(chosen, await for_each(list(chosen), stop, Progress("Checked", len(chosen))), strict=True))
    for run_id, task_ids in stopped.items():
        if target.json and (task_ids or selection.runs):
            last = task_ids[-1] if task_ids else None
            output.json({"run_id": run_id, "task_id": last, "task_ids": task_ids, "cancelled": bool(task_ids)})
        elif selection.runs:
            output.line(f"Cancelled run {run_id}." if task_ids else f"Run {run_id} has no turn in progress.")
    if selection.filters and not target.json:
        tasks, runs = sum(map(len, stopped.values())), sum(map(bool, stopped.values()))
        output.line(f"Cancelled {_count(tasks, 'task')} in {_count(runs, 'run')}.")


async def retry(target: Target, selection: Selection, wait: bool) -> int:
    selection.check()
    if len(selection.runs) == 1:
        return await order(target, selection.runs[0], "retry", wait)
    async with target.client() as client:
        lookout = Lookout(client.deployment)

        async def prepare(run_id: str) -> Task | None:
            run = await lookout.catch_up(Run(run_id))
            if not (can_retry(run) and run.result and run.last_task and selection.has_state(run.state)):
                if selection.runs:
                    output.note(f"Run {run_id} is {run.state}, and has nothing to retry.")
            elif run.last_task.parent:
                output.note(f"Run {run_id} is a child of run {run.last_task.parent.run}. Retry that one.")
            elif subjects.is_private(run.last_task.plan.pools.model):
                output.note(f"A run of `headrace run` is retried by itself: headrace retry {run_id}{target.flags}")
            else:  # With this id, a failure is retried once, however often the command is given.
                return new_task("", "retry", run_id=run_id, task_id=f"retry/{run.result.result_id}")
            return None

        chosen = list(await select(target, client, selection))
        tasks = [task for task in await for_each(chosen, prepare, Progress("Checked", len(chosen))) if task]
        tickets, _ = await send_all(client, tasks)
        output.note(f"Retrying {_count(len(tasks), 'run')}.")
        if tasks:
            await note_if_nothing_is_up(target, client)
        if wait and tasks:
            return await print_results(target, client, tickets)
    for task in tasks:
        output.json({"task_id": task.task_id, "run_id": task.run_id}) if target.json else output.data(str(task.run_id))
    return 0


async def move(target: Target, selection: Selection, stalled: bool) -> None:
    selection.check(may_be_all=stalled)
    async with target.client() as client:
        settler, lookout = Settler(client.deployment), Lookout(client.deployment)

        refusals: dict[str, str] = {}

        async def shift(run_id: str) -> str | None:
            run = await settler.read(run_id)
            if not selection.runs and not (
                run.turn and selection.has_state(run.state) and not subjects.is_private(run.turn.plan.pools.host)
            ):
                return None
            if stalled and not any(stall.command == f"headrace move {run_id}" for stall in await lookout.stalls(run)):
                return None
            try:
                revision = await client.move(run_id)
            except UsageError as error:
                refusals[run_id] = str(error)
                return None
            await settler.settle(run_id)
            return revision

        chosen = list(await select(target, client, selection))
        revisions = await for_each(chosen, shift, Progress("Checked", len(chosen)))
    for run_id, revision in zip(chosen, revisions, strict=True):
        if run_id in refusals:
            continue
        if target.json and (revision or selection.runs):
            output.json({"run_id": run_id, "moved": bool(revision), "revision": revision})
        elif revision:
            output.line(f"Moved run {run_id} to revision {revision}.")
        elif selection.runs:
            output.line(f"Run {run_id} has no turn that needs moving.")
    if not selection.runs:
        output.note(f"Moved {_count(sum(map(bool, revisions)), 'run')}.")
    if refusals:
        raise UsageError("\n".join(dict.fromkeys(refusals.values())))


def _unfinished(run: Run, queued: bool) -> list[str]:
    """The turn's task comes last, so that none of the others starts when it ends."""
    if run.turn is None:
        return []
    behind = (*run.queue, *run.turn.steering) if queued else ()
    return [task.task_id for task in (*behind, run.turn.task)]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
