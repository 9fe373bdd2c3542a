"""`submit`."""

import asyncio
import signal
import sys
from contextlib import suppress
from typing import Unpack

from headrace import ids
from headrace.cli import output
from headrace.cli.settling import Settler
from headrace.cli.target import Target
from headrace.cli.transcript import conclude
from headrace.cli.waiting import Waiter
from headrace.client import Client, Ticket
from headrace.client.tasks import TaskFields, new_task, publish, start_from
from headrace.errors import UsageError
from headrace.messages.start import Start
from headrace.messages.wire import MAX_TEXT_BYTES, Task

_INTAKE_SECS = 2
_POLL_SECS = 0.02


def task_text(argument: str) -> str:
    if argument != "-":
        return argument
    signal.signal(signal.SIGINT, signal.default_int_handler)  # The event loop's own would not end the read.
    data = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise UsageError(f"The task on stdin is over the limit of {MAX_TEXT_BYTES:,} bytes. Shorten it.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"The task on stdin is not UTF-8 text (see byte {error.start}).") from None


def task_start(source: str | None, ref: str | None) -> Start | None:
    if ref is not None and "://" not in (source or ""):
        raise UsageError("--ref needs --from URL. A folder is sent as it is.")
    return None if source is None else start_from(source, ref)


async def submit(target: Target, text: str, wait: bool, **fields: Unpack[TaskFields]) -> int:
    task = new_task(task_text(text), **fields | {"agent": fields.get("agent") or target.agent_name})
    async with target.client() as client:
        return await hand_in(target, client, task, wait)


async def hand_in(target: Target, client: Client, task: Task, wait: bool) -> int:
    ticket = Ticket(task.task_id, await publish(client.deployment, task))
    run = None
    with suppress(TimeoutError):
        run = await client.run_id(ticket, _INTAKE_SECS)
    if run is None:
        output.note(f"Task {ticket.task_id} is stored. It starts when actors are up: headrace up{target.flags}")
    if wait or (run and await _was_refused(client, ticket, run)):
        waiter = Waiter(client, target) if client.deployment.journal.is_readable else client
        return conclude(await waiter.wait(ticket), target)
    if target.json:
        output.json({"task_id": ticket.task_id, "run_id": run})
    elif run:
        output.data(run)
    return 0


async def _was_refused(client: Client, ticket: Ticket, run_id: str) -> bool:
    """By intake, or by a run that is busy or retired."""
    if await client.was_rejected(ticket):
        return True
    if run_id == ids.new_run_id(ticket.task_id) or not client.deployment.journal.is_readable:
        return False
    settler = Settler(client.deployment)
    with suppress(TimeoutError):
        async with asyncio.timeout(_INTAKE_SECS):
            while ticket.task_id not in (await settler.read(run_id)).task_ids:
                await asyncio.sleep(_POLL_SECS)
    await settler.settle(run_id)
    result = await client.result(ticket)
    return result is not None and result.reason in ("run_busy", "run_retired")
