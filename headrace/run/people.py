"""Requests to people: raising one, judging an answer, and waiting for it."""

from typing import Literal

from headrace import ids, subjects
from headrace.messages.base import encode
from headrace.messages.entries import Answered, Tell, Wake, Woke
from headrace.messages.history import ToolResult
from headrace.messages.wire import Request
from headrace.run.arguments import ValidCall, not_run
from headrace.run.state import Flow, Pending, Run, Turn
from headrace.run.workers import NOT_RUN

EXPIRED = "Nobody answered in time."
_PROMPT_CHARS = 2000


def raise_request(
    run: Run,
    turn: Turn,
    call: ValidCall,
    kind: Literal["question", "approval"],
    prompt: str,
    options: tuple[str, ...] = (),
    *,
    gate: bool = False,
) -> Pending:
    """Its id is bound to the run, the call, the exact arguments and the code that would run."""
    policy, secs = turn.behaviour.approval, expire_secs(turn)
    request = Request(
        request_id=ids.digest(encode([run.id, call.id, gate, call.tool, call.arguments, turn.plan.code]))[:12],
        kind=kind,
        prompt=prompt,
        options=options,
        tool=call.tool if gate else None,
        arguments=call.arguments if gate else None,
        approvers=policy.approvers if kind == "approval" else (),
        barred=turn.senders if kind == "approval" and not policy.allows_self else (),
        expires_at=secs and run.now + secs,
    )
    return open_request(run, turn, Pending(request))


def expire_secs(turn: Turn) -> float | None:
    """A task can shorten the agent's wait, and never lengthen it."""
    asked = turn.task.options.expire_secs if turn.task.options else None
    return min(filter(None, (turn.behaviour.approval.expire_secs, asked)), default=None)


def open_request(run: Run, turn: Turn, pending: Pending) -> Pending:
    """Only the top of a family keeps the time, so an answer that it accepts is never too late further down."""
    request = pending.request
    if request.request_id not in turn.requests:
        pending.opened_at = run.now
        if not pending.child:
            turn.asked.append(pending)
        if turn.unattended:
            turn.requests[request.request_id] = pending
            expire(run, turn, request.request_id)
            return pending
        if request.expires_at and not turn.task.parent:
            run.owe(subjects.WAKE_LANE, Wake(request.request_id, request.expires_at))
    return turn.requests.setdefault(request.request_id, pending)


def expire(run: Run, turn: Turn, request_id: str) -> None:
    if pending := turn.requests.get(request_id):
        pending.expired = True
        turn.unattended = bool(turn.task.options and turn.task.options.expire_secs and not turn.task.parent)
    _conclude(run, turn, request_id, Woke(request_id))


def raise_gate(run: Run, turn: Turn, call: ValidCall, why: str) -> Pending:
    shown = encode(call.arguments).decode()
    if len(shown) > _PROMPT_CHARS:
        shown = f"{shown[:_PROMPT_CHARS]}... ({len(shown) - _PROMPT_CHARS:,} more characters in `arguments`)"
    return raise_request(run, turn, call, "approval", f"Run {call.tool} with {shown}? {why}", gate=True)


def decision(run: Run, turn: Turn, pending: Pending) -> Flow[Answered | None]:
    """The answer, or None if the request expired or was withdrawn."""
    request_id = pending.request.request_id
    while request_id in turn.requests and not turn.ending:
        yield
    close(run, turn, request_id, None)
    return pending.answer


def ask(
    run: Run, turn: Turn, call: ValidCall, kind: Literal["question", "approval"], prompt: str, options: tuple[str, ...]
) -> Flow[ToolResult]:
    """A request whose answer is the call's result."""
    if turn.ending:
        return not_run(NOT_RUN)
    answer = yield from decision(run, turn, raise_request(run, turn, call, kind, prompt, options))
    if answer is None:
        return not_run("The request was withdrawn before anyone answered." if turn.ending else EXPIRED)
    return ToolResult(verdict(answer) if kind == "approval" else answer.text or "")


def verdict(answer: Answered) -> str:
    by = f" by {answer.principal}" if answer.principal else ""
    return f"{'Approved' if answer.approved else 'Denied'}{by}{f': {answer.text}' if answer.text else '.'}"


def refused(answer: Answered | None) -> str:
    return verdict(answer) if answer else EXPIRED


def refusal(run: Run, answer: Answered, at: float) -> str | None:
    """Why an answer given at that time does not count."""
    pending = run.turn.requests.get(answer.request_id) if run.turn else None
    if pending is None:
        if answer.request_id not in run.decided:
            return f"Run {run.id} has no request {answer.request_id!r}."
        why = "is already decided" if run.decided[answer.request_id] else "has expired or was withdrawn"
        return f"Request {answer.request_id} {why}."
    request, who = pending.request, answer.principal
    if request.expires_at and at >= request.expires_at and not (run.turn and run.turn.task.parent):
        return f"Request {request.request_id} has expired."
    if request.kind == "question":
        return None if answer.text else f"Request {request.request_id} is a question, and needs a text."
    if answer.approved is None:
        return f"Request {request.request_id} is an approval. Approve it or deny it."
    if request.approvers and who not in request.approvers:
        return f"{who or 'Someone unnamed'} cannot decide this. The approvers are: {', '.join(request.approvers)}."
    if answer.approved and request.barred and (who is None or who in request.barred):
        return "Self-approval is off, so this needs a named approver who did not ask for the work."
    return None


def hear(run: Run, turn: Turn, answer: Answered) -> None:
    if refusal(run, answer, run.now):
        return
    pending = turn.requests[answer.request_id]
    pending.answer = answer
    if answer.principal and pending.request.kind == "question":  # Their words become part of the conversation.
        run.meet(answer.principal)
    _conclude(run, turn, answer.request_id, answer)


def _conclude(run: Run, turn: Turn, request_id: str, by: Answered | Woke) -> None:
    pending = turn.requests.get(request_id)
    close(run, turn, request_id, by.nonce if isinstance(by, Answered) else None)
    if pending and pending.child:
        run.owe(subjects.TELL_LANE, Tell(f"answer {request_id}", turn.children[pending.child].run, by))


def close(run: Run, turn: Turn, request_id: str, nonce: str | None) -> None:
    if pending := turn.requests.pop(request_id, None):
        pending.closed_at = run.now
        run.decided[request_id] = nonce
