"""Acting on a run from outside. Each act is one fact in its journal, so no actor needs to be up."""

from typing import Literal

import msgspec

from headrace import subjects
from headrace.errors import UsageError
from headrace.messages.base import encode
from headrace.messages.entries import Answered, Entry, Moved, Retired, Submitted
from headrace.messages.wire import Answer, Request
from headrace.run.people import refusal
from headrace.run.state import Run
from headrace.store import runs
from headrace.store.deployment import Deployment

Kind = Literal["question", "approval"]

_LISTED_CHARS = 200


def open_requests(run: Run) -> tuple[Request, ...]:
    return tuple(pending.request for pending in run.turn.requests.values()) if run.turn else ()


def parent_of(entries: list[Entry]) -> str | None:
    opening = entries[0].body
    return opening.parent.run if isinstance(opening, Submitted) and opening.parent else None


async def decide(
    deployment: Deployment,
    run_id: str,
    request_id: str | None,
    text: str | None,
    approved: bool | None,
    principal: str | None,
) -> tuple[str, Request]:
    """Store an answer. Returns the id of the task that waited for it, and the request that it closed."""
    run = await _root(deployment, run_id, "Answer")
    request_id = request_id or _only(run, "question" if approved is None else "approval")
    try:
        given = msgspec.json.decode(encode(Answer(run_id, request_id, text, approved, principal)), type=Answer)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise UsageError(f"The answer is not valid: {error}.") from None
    turn = run.turn
    pending = turn.requests.get(request_id) if turn else None
    if pending and pending.request.kind == "question" and approved is not None:
        raise UsageError(f"Request {request_id} is a question. Answer it with a text.")
    if not (turn and pending):
        raise UsageError(refusal(run, Answered(request_id, ""), run.now))
    await runs.answer(deployment, given)
    return turn.task.task_id, pending.request


async def retire(deployment: Deployment, run_id: str) -> bool:
    if (await _root(deployment, run_id, "Retire")).retired:
        return False
    await deployment.journal.push(run_id, subjects.RETIRE_LANE, Retired())
    return True


async def move(deployment: Deployment, run_id: str) -> str | None:
    turn = (await _root(deployment, run_id, "Move")).turn
    if turn is None:
        return None
    agent = turn.plan.agent
    if subjects.is_private(turn.plan.pools.host):
        raise UsageError(f"This turn belongs to `headrace run`. Go on with `headrace run --resume {run_id} --move`.")
    current = (await deployment.index.agents()).get(agent)
    if current is None:
        raise UsageError(f"The agent {agent} is not published. Publish it with `headrace publish`.")
    if current == turn.plan.revision:
        return None
    plan = (await deployment.index.revision(current)).plan(current)
    await deployment.journal.push(run_id, subjects.CONTROL_LANE, Moved(turn.task.task_id, plan))
    return current


async def _root(deployment: Deployment, run_id: str, verb: str) -> Run:
    run, entries = await runs.load(deployment, run_id)
    if parent := parent_of(entries):
        raise UsageError(f"Run {run_id} is a child of run {parent}. {verb} that one.")
    return run


def _only(run: Run, kind: Kind) -> str:
    requests = open_requests(run)
    fitting = [request for request in requests if request.kind == kind]
    if len(fitting) == 1:
        return fitting[0].request_id
    listed = "".join(f"\n  {r.request_id}  {r.kind}: {' '.join(r.prompt[:_LISTED_CHARS].split())}" for r in requests)
    if fitting:
        raise UsageError(f"Run {run.id} has {len(fitting)} open {kind}s. Name one by its request id:{listed}")
    problem = f"Run {run.id} has no open {kind}."
    if requests:
        raise UsageError(f"{problem} It waits for:{listed}")
    if run.decided:
        problem += f" {refusal(run, Answered(next(reversed(run.decided)), ''), run.now)}"
    raise UsageError(problem)
