"""Ending a run whose journal cannot be folded, from whatever of it can still be read."""

from contextlib import aclosing, suppress
from typing import TYPE_CHECKING

from headrace import ids, subjects
from headrace.actors import sending
from headrace.errors import DamagedError
from headrace.messages.entries import Call, CancelRequested, Closed, Entry, Rejected, Reported, Started, Submitted, Tell
from headrace.run.reports import report
from headrace.run.state import Arrival, Ending, Run
from headrace.store.deployment import Deployment

if TYPE_CHECKING:
    from headrace.telemetry.observer import Observer


async def abandon(deployment: Deployment, run: str, error: Exception, observer: "Observer | None" = None) -> None:
    """Stop its calls and its children, and fail each task that has no last result."""
    latest: dict[str, Call] = {}
    for entry in await _readable(deployment, run, "order.>"):
        match entry.body:
            case Call() as order:
                role, pool = subjects.role_and_pool(entry.lane)
                latest[subjects.call_lane(role, pool, order.lane)] = order
            case Tell(run=child, fact=Submitted(task_id)):
                await deployment.journal.push(child, subjects.CONTROL_LANE, CancelRequested(task_id))
            case _:
                pass
    for lane, call in latest.items():
        await _close(deployment, run, lane, call)

    damaged = isinstance(error, DamagedError)
    ending = Ending(
        "failed", "journal_damaged" if damaged else "internal_error", str(error) if damaged else repr(error)
    )
    for entry in await _readable(deployment, run, subjects.INBOX_LANE):
        if isinstance(entry.body, Submitted | Rejected):
            await _fail(deployment, run, entry.body, Arrival(entry.at, entry.trace), ending, observer)


async def _readable(deployment: Deployment, run: str, lanes: str) -> list[Entry]:
    found: list[Entry] = []
    with suppress(DamagedError):
        async with aclosing(deployment.journal.read(run, lane=lanes)) as entries:
            while entry := await anext(entries, None):
                found.append(entry)
    return found


async def _close(deployment: Deployment, run: str, lane: str, order: Call) -> None:
    with suppress(DamagedError):
        last = await deployment.journal.last(run, lane)
        tail = last.seq if last else 0
        if tail == order.after or (last and isinstance(last.body, Started)):
            await deployment.journal.append(run, lane, Closed(order.call), prev=tail)
    await sending.stop(deployment, run, lane, order.call)


async def _fail(
    deployment: Deployment,
    run_id: str,
    task: Submitted | Rejected,
    arrival: Arrival,
    ending: Ending,
    observer: "Observer | None",
) -> None:
    journal, lane = deployment.journal, subjects.result_lane(ids.key(task.task_id))
    last = await journal.last(run_id, lane)
    if last is None or (isinstance(last.body, Reported) and last.body.result.state == "waiting"):
        # Counted as past every real fact, so that a parent takes this as the last word.
        run = Run(run_id, arrivals={task.task_id: arrival}, facts=await journal.tail(run_id, subjects.FACT_LANES) + 1)
        report(run, task, ending)
        for owed in run.owed.values():
            await sending.before(deployment, owed.body)
            if isinstance(owed.body, Reported):
                stored = await journal.append(run_id, lane, owed.body, prev=last.seq if last else 0)
                if stored and observer:
                    observer.wrote(run, owed)
