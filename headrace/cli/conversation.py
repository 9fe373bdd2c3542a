"""`send`, `clear`, `compact`, `retire`, and `retry` of one run."""

from typing import Unpack

from msgspec import structs

from headrace.actors.intake import admit
from headrace.cli import output
from headrace.cli.people import user_name
from headrace.cli.resume import last_private_task
from headrace.cli.settling import Settler
from headrace.cli.target import Target
from headrace.cli.tasks import hand_in, task_text
from headrace.cli.transcript import conclude
from headrace.cli.waiting import Waiter, stall_note
from headrace.client import Client, Ticket
from headrace.client.control import parent_of
from headrace.client.stalls import Lookout
from headrace.client.tasks import TaskFields, new_task, with_files_stored
from headrace.errors import UsageError
from headrace.messages.revision import Plan
from headrace.messages.wire import Command, Task
from headrace.run.state import Run
from headrace.store.runs import load


async def send(target: Target, text: str, wait: bool, **fields: Unpack[TaskFields]) -> int:
    return await _deliver(target, new_task(task_text(text), **fields), wait)


async def order(target: Target, run_id: str, command: Command, wait: bool) -> int:
    return await _deliver(target, new_task("", command, run_id=run_id), wait)


async def retire(target: Target, run_id: str) -> None:
    async with target.client() as client:
        changed = await client.retire(run_id)
        await Settler(client.deployment).settle(run_id)
    if target.json:
        output.json({"run_id": run_id, "retired": True})
    else:
        output.line(f"Retired run {run_id}." if changed else f"Run {run_id} is already retired.")


def can_retry(run: Run) -> bool:
    return run.state in ("failed", "cancelled") and run.last_task is not None


async def _deliver(target: Target, task: Task, wait: bool) -> int:
    run_id = str(task.run_id)
    async with target.client() as client:
        run, entries = await load(client.deployment, run_id)
        if parent := parent_of(entries):
            raise UsageError(f"Run {run_id} is a child of run {parent}. Name that one.")
        if run.retired:
            raise UsageError(f"Run {run_id} is retired. Start a new one.")
        if task.command == "retry" and not can_retry(run):
            raise UsageError(f"Run {run_id} is {run.state}, and has no turn that failed or was cancelled to retry.")
        last = last_private_task(run_id, entries)
        if run.turn and run.turn.waiting and not wait:
            output.note(f"The run waits for an answer, and this comes after. See: headrace show {run_id}{target.flags}")
        if last is None:
            return await hand_in(target, client, task, wait)
        task = structs.replace(task, principal=task.principal or user_name())
        if run.turn or task.command == "clear":
            return await _join(target, client, run_id, task, run.turn.plan if run.turn else last.plan, wait)
        # Only a `run` command serves this run, so this one becomes that.
        from headrace.cli.run import take_on

        return await take_on(target, client, run_id, task)


async def _join(target: Target, client: Client, run_id: str, task: Task, plan: Plan, wait: bool) -> int:
    """Add a task to a run of `headrace run`, whose actors take nothing from the tasks subject."""
    deployment, ticket = client.deployment, Ticket(task.task_id)
    await admit(deployment, await with_files_stored(deployment, task), run_id, plan)
    run = await Settler(deployment).settle(run_id)
    if wait or await client.result(ticket):
        result = await Waiter(client, target).wait(ticket)
        return conclude(result, target, resumable=True)
    for stall in await Lookout(deployment).stalls(run):
        output.note(f"The task is stored. {stall_note(stall, target)}")
    if target.json:
        output.json({"task_id": task.task_id, "run_id": run_id})
    else:
        output.data(run_id)
    return 0
