"""Asking for a fork."""

from secrets import token_hex

from headrace import subjects
from headrace.client.tasks import Ticket, publish
from headrace.errors import UsageError
from headrace.messages.entries import Submitted
from headrace.messages.wire import Result, Task, checked_task
from headrace.store.deployment import Deployment
from headrace.store.forks import open_fork
from headrace.store.runs import checked_run
from headrace.telemetry import traceparent


def fork_task(run_id: str, step: int | None, task_id: str | None = None, principal: str | None = None) -> Task:
    return checked_task(Task(task_id or token_hex(12), run_id=run_id, command="fork", step=step, principal=principal))


async def request_fork(deployment: Deployment, task: Task) -> Ticket | None:
    """None if the fork is made already, as for a run of `headrace run`, whose actors take nothing from the subject."""
    if deployment.bus.may_read(deployment.names.run_stream(0)):
        await checked_run(deployment, str(task.run_id))
    if deployment.journal.takes_orders:
        latest = await deployment.journal.last(str(task.run_id), subjects.INBOX_LANE)
        if latest and isinstance(latest.body, Submitted) and subjects.is_private(latest.body.plan.pools.model):
            await open_fork(deployment, task, trace=traceparent.current())
            return None
    return Ticket(task.task_id, await publish(deployment, task))


def forked_run(result: Result) -> str:
    if result.reason != "forked":
        raise UsageError(result.error or f"The id {result.task_id} belongs to another task. Give a new one.")
    return result.run_id
