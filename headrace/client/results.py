"""Results as a caller gets them: never out of date, and with the output in the caller's type."""

import msgspec

from headrace import ids, subjects
from headrace.bus.jetstream import Stored
from headrace.messages.entries import Reported
from headrace.messages.wire import Result
from headrace.store.deployment import Deployment
from headrace.store.runs import load


class _Caused(msgspec.Struct):
    cause: int = 0


async def latest(deployment: Deployment, run: str, task_id: str) -> Result | None:
    names = deployment.names
    lane = subjects.result_lane(ids.key(task_id))
    stored = await deployment.bus.last(names.run_stream(names.shard(run)), names.entry(run, lane))
    return stored and await standing(deployment, stored)


async def standing(deployment: Deployment, stored: Stored) -> Result | None:
    """The result in a stored report, unless it waits for something that the run no longer waits for."""
    report = (await deployment.journal.decode(stored)).body
    assert isinstance(report, Reported)
    result = report.result
    if result.state != "waiting":
        return result
    cause = msgspec.json.decode(stored.data, type=_Caused).cause
    if await deployment.journal.tail(result.run_id, subjects.FACT_LANES) <= cause:
        return result
    run, _ = await load(deployment, result.run_id)
    return result if run.turn and run.turn.waiting and run.turn.waiting.requests == result.requests else None
