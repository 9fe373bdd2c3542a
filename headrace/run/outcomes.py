"""How a call or a request ended, in the words that reports of a run use."""

from typing import Literal

from headrace.messages import entries
from headrace.messages.entries import Body, Outcome, Woke
from headrace.run.state import Pending

CallEnd = Literal["ok", "failed", "invalid", "not_run", "cancelled", "unknown"]
RequestEnd = Literal["answered", "approved", "denied", "expired", "withdrawn"]


def call_end(outcome: Outcome) -> CallEnd:
    match outcome:
        case entries.Returned() if outcome.invalid or outcome.is_error or outcome.exit_code:
            return "invalid" if outcome.invalid else "failed"
        case entries.Failed():
            return "failed"
        case entries.Unknown():
            return "unknown"
        case entries.Closed():
            return "cancelled"
        case _:
            return "ok"


def request_end(pending: Pending, closed_by: Body) -> RequestEnd:
    if answer := pending.answer:
        return "answered" if pending.request.kind == "question" else "approved" if answer.approved else "denied"
    return "expired" if closed_by == Woke(pending.request.request_id) else "withdrawn"
