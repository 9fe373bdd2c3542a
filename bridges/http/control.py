"""The routes that act on a run at once, with no task."""

from typing import Annotated

from msgspec import Meta, Struct

from headrace.bridges.http.problems import ApiError
from headrace.bridges.http.routes import Caller, Routes, refusing
from headrace.bridges.http.tasks import Act, Receipt, Waiting, awaited, check_room
from headrace.client import Ticket
from headrace.errors import UsageError
from headrace.messages.wire import MAX_ANSWER_CHARS, ForeignId

routes = Routes("runs")


class Decision(Act, frozen=True, kw_only=True):
    """An approval needs `approved`, and a question `text`."""

    request_id: ForeignId
    text: Annotated[str, Meta(max_length=MAX_ANSWER_CHARS)] | None = None
    approved: bool | None = None


class Cancellation(Struct, frozen=True, forbid_unknown_fields=True):
    """In a request, the one task to cancel, or null for the turn in progress. In an answer, null if it was over."""

    task_id: ForeignId | None = None


class Retirement(Struct, frozen=True):
    run_id: str


@routes.post(
    "/runs/{run_id}/answers", statuses=(200, 202), errors=("wrong_principal", "refused", "too_many_connections")
)
async def answer_request(caller: Caller, run_id: str, body: Decision, query: Waiting) -> Receipt:
    """Answer a question, or approve or deny a call. The receipt is that of the task that waited."""
    check_room(caller, query)
    client, principal = caller.client, caller.acting_as(body.principal)
    try:
        if body.approved is None:
            task_id = await client.answer(run_id, body.text or "", body.request_id, principal)
        else:
            decide = client.approve if body.approved else client.deny
            task_id = await decide(run_id, body.request_id, body.text, principal)
    except UsageError as error:
        if not (earlier := await _answered_so(caller, run_id, body, principal)):
            raise ApiError("refused", str(error)) from None
        task_id = earlier
    return await awaited(caller, Ticket(task_id), query)


@routes.post("/runs/{run_id}/cancel")
async def cancel_run(caller: Caller, run_id: str, body: Cancellation) -> Cancellation:
    """Cancel the turn in progress, or one task."""
    return Cancellation(await caller.client.cancel(run_id, body.task_id))


@routes.post("/runs/{run_id}/retire", errors=("refused",))
async def retire_run(caller: Caller, run_id: str) -> Retirement:
    """Close a run for good, which cancels its tasks and frees its address."""
    with refusing("refused"):
        await caller.client.retire(run_id)
    return Retirement(run_id)


async def _answered_so(caller: Caller, run_id: str, given: Decision, principal: str | None) -> str | None:
    """The task that this very answer has moved before, so that a repeat succeeds as the first did."""
    outcome = "answered" if given.approved is None else "approved" if given.approved else "denied"
    wanted = given.request_id, outcome, principal, given.text
    timeline = await caller.client.timeline(run_id)
    for turn in () if timeline.parent_run_id else timeline.turns:
        if any(
            (each.request.request_id, each.outcome, each.principal, each.answer) == wanted for each in turn.requests
        ):
            return turn.task_id
    return None
