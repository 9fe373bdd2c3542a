"""`submit` and `cancel`."""

import signal
import sys
from contextlib import suppress
from typing import Unpack

from headrace.actors.runs import Runs
from headrace.actors.supervisor import Supervisor
from headrace.agent import files
from headrace.cli import output
from headrace.cli.target import Target
from headrace.cli.transcript import conclude
from headrace.client.client import TaskFields, new_task
from headrace.errors import UsageError
from headrace.messages.wire import MAX_TEXT_BYTES

_INTAKE_SECS = 2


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


async def submit(target: Target, text: str, wait: bool, **fields: Unpack[TaskFields]) -> int:
    if target.agent and not fields.get("agent"):
        folder = files.checked_folder(target.agent)
        fields["agent"] = files.agent_name(folder, files.read_config(folder))
    text = new_task(task_text(text), **fields).text
    async with target.client() as client:
        ticket = await client.submit(text, **fields)
        run = None
        with suppress(TimeoutError):
            run = await client.run_id(ticket, _INTAKE_SECS)
        if run is None:
            output.note(f"Task {ticket.task_id} is stored. It starts when actors are up: headrace up{target.flags}")
        if wait or (run and await client.was_rejected(ticket)):
            return conclude(await client.wait(ticket), as_json=target.json)
    if target.json:
        output.json({"task_id": ticket.task_id, "run_id": run})
    elif run:
        output.data(run)
    return 0


async def cancel(target: Target, run: str) -> None:
    async with target.client() as client:
        task_id = await client.cancel(run)
        # No supervisor may be up, and any number may do this.
        await Supervisor(client.deployment, Runs(client.deployment)).settle(run)
        result = await client.result(task_id) if task_id else None
    cancelled = result is not None and result.state == "cancelled"
    if target.json:
        output.json({"run_id": run, "task_id": task_id, "cancelled": cancelled})
    else:
        output.line(f"Cancelled run {run}." if cancelled else f"Run {run} has no turn in progress.")
