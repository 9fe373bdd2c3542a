"""What orders and outcomes say of a call."""

from typing import assert_never

from headrace.client.timeline.shapes import CallView
from headrace.messages import entries
from headrace.messages.base import encode
from headrace.messages.entries import CallOrder, Outcome
from headrace.run.outcomes import call_end


def note_order(call: CallView, order: CallOrder, at: float) -> CallView:
    call.status, call.started_at, call.ended_at = "running", at, None
    match order:
        case entries.CallModel():
            call.kind, call.name = "summary" if order.summarise else "model", order.model
        case entries.CallTool():
            call.kind = "tool" if "." in order.call else "runtime"
            call.name, call.arguments = order.tool, encode(order.arguments).decode()
        case entries.CallBack():
            call.kind, call.name = "model" if order.callback == "loop" else "callback", order.callback
        case entries.CallHook():
            call.kind, call.name = "hook", order.hook.name
        case entries.Locate():
            call.kind, call.name = "runtime", "locate"
        case _:
            assert_never(order)
    return call


def note_outcome(call: CallView, outcome: Outcome, at: float) -> CallView:
    call.status, call.ended_at = call_end(outcome), at
    if isinstance(outcome, entries.Returned | entries.Hooked | entries.Located):
        call.executor = outcome.executor or call.executor
        call.restored = (outcome.saved and outcome.saved.restored) or None
    if isinstance(outcome, entries.Replied | entries.Failed):
        call.setbacks = outcome.setbacks
    match outcome:
        case entries.Replied():
            call.name, call.output, call.usage = outcome.model, outcome.text, outcome.usage
        case entries.Returned():
            call.output, call.exit_code = outcome.text, outcome.exit_code
        case entries.Hooked():
            call.output, call.usage = f"{outcome.decision}: {outcome.reason}".removesuffix(": "), outcome.usage
        case entries.Failed():
            call.output = outcome.error
        case entries.Suspended():
            call.output = outcome.prompt
        case _:
            pass
    return call


def shorten(call: CallView, chars: int) -> None:
    if len(call.arguments) > chars or len(call.output) > chars:
        call.arguments, call.output, call.cut = call.arguments[:chars], call.output[:chars], True
