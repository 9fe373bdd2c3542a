"""Results as a caller gets them: never out of date, and with the output in the caller's type."""

import time
from typing import Any, Generic, cast

import msgspec
from typing_extensions import TypeForm

from headrace import ids, subjects
from headrace.bus.jetstream import Stored
from headrace.client.tasks import T
from headrace.errors import HeadraceError, PrunedError
from headrace.messages.entries import Reported
from headrace.messages.schemas import typed
from headrace.messages.wire import Result
from headrace.store.deployment import Deployment
from headrace.store.runs import load


class TypedResult(Result, Generic[T], frozen=True, kw_only=True):
    """A `Result` whose `output`, if it has one, is of the type that was asked for."""

    output: T | None = None


class _Caused(msgspec.Struct):
    cause: int = 0


def with_type(result: Result, kind: TypeForm[T] | None) -> TypedResult[T]:
    if kind is None:
        return cast(TypedResult[T], result)
    try:
        output = None if result.output is None else typed(result.output, kind)
    except ValueError as error:
        raise HeadraceError(
            f"The output of task {result.task_id} is not a {kind!r}: {error}. `wait` with its id alone gives the JSON."
        ) from None
    fields: dict[str, Any] = msgspec.structs.asdict(result) | {"output": output}
    return TypedResult(**fields)


def has_expired(result: Result) -> bool:
    """Whether one of its requests is past its time, so that the run goes on as soon as its timer is served."""
    return any(request.expires_at and request.expires_at <= time.time() for request in result.requests)


async def latest(deployment: Deployment, run: str, task_id: str) -> Result | None:
    """Raises `PrunedError` if there was one, and it is gone."""
    names = deployment.names
    lane = subjects.result_lane(ids.key(task_id))
    stored = await deployment.bus.last(names.run_stream(names.shard(run)), names.entry(run, lane))
    if stored is None and (pruned := await deployment.journal.pruned(run)) and pruned.had(task_id):
        raise PrunedError(run)
    return stored and await standing(deployment, stored)


async def standing(deployment: Deployment, stored: Stored) -> Result | None:
    """The result in a stored report, unless it waits for something that the run no longer waits for."""
    report = (await deployment.journal.decode(stored)).body
    assert isinstance(report, Reported)
    result = report.result
    if result.state != "waiting":
        return result
    if has_expired(result):
        return None
    if not deployment.journal.is_readable:
        return result
    cause = msgspec.json.decode(stored.data, type=_Caused).cause
    if await deployment.journal.tail(result.run_id, subjects.FACT_LANES) <= cause:
        return result
    run, _ = await load(deployment, result.run_id)
    return result if run.turn and run.turn.waiting and run.turn.waiting.requests == result.requests else None
