"""What the run logic asks of an executor for itself: a home, a call's rating, and the changes of a turn."""

from collections.abc import Awaitable, Callable

from headrace.messages.autonomy import MARK, PLACE, RATE
from headrace.messages.base import encode
from headrace.messages.entries import CallTool, Returned
from headrace.sandbox_agents import wire

_COMPARE_SECS = 120


async def perform(
    order: CallTool,
    spec: wire.Spec,
    home: str,
    in_sandbox: Callable[[wire.Action, float], Awaitable[wire.Done | wire.Refused | None]],
) -> Returned:
    if order.tool == PLACE:
        return Returned(order.call, "", home=home)
    if order.tool == RATE:
        # The parser is loaded only where a preset needs it.
        from headrace.actors.executor.risk.calls import rate
        from headrace.actors.executor.risk.places import Place

        rating = rate(order.arguments["tool"], order.arguments["arguments"], Place(spec.workspace, spec.confined))
        return Returned(order.call, encode(rating).decode(), home=home)
    action = wire.Mark(**order.arguments) if order.tool == MARK else wire.Diff(**order.arguments)
    match await in_sandbox(action, _COMPARE_SECS):
        case wire.Done(text, is_error):
            return Returned(order.call, text, is_error, home=home)
        case wire.Refused(cause):
            return Returned(order.call, cause, True, home=home)
        case None:
            return Returned(order.call, "The sandbox process was lost.", True, home=home)
