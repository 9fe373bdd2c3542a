"""From the tool calls in a model's reply to one result for each."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import msgspec

from headrace import subjects
from headrace.messages.base import MAX_DEPTH, too_deep
from headrace.messages.entries import CallTool, Closed, Failed, Replied, Returned, ToolCall, Unknown
from headrace.messages.revision import Plan, Route
from headrace.run.calls import perform, together
from headrace.run.state import Flow, Run, ToolResult, Turn

UNKNOWN = (
    "The outcome of this call is unknown: its worker was lost after the call had started. It was not run "
    "again. It may have taken effect in full, in part or not at all, so check before you repeat it."
)
INTERRUPTED = "This call was cancelled while it ran. It may have taken effect in part."
NOT_RUN = "This call was cancelled before it started."
CUT_OFF = (
    "This call was not run: the reply was cut off before its arguments ended. "
    "Make the call again with less in it, for example by writing a large file in parts."
)

_decode_arguments = msgspec.json.Decoder(dict[str, Any]).decode


@dataclass(frozen=True, slots=True)
class ValidCall:
    id: str
    tool: str
    route: Route
    arguments: dict[str, Any]


def parse_arguments(raw: str) -> dict[str, Any] | ToolResult:
    """The arguments as an object, or what to tell the model. Nothing is repaired."""
    try:
        arguments = _decode_arguments(raw.strip() or "{}")
        if too_deep(arguments):
            raise RecursionError(f"They are nested more than {MAX_DEPTH} deep")
        return arguments
    except (msgspec.DecodeError, RecursionError) as error:
        if "truncated" in str(error):
            return ToolResult(CUT_OFF, True)
        return ToolResult(f"This call was not run: its arguments must be one JSON object. {error}.", True)


def check_calls(plan: Plan, reply: Replied) -> list[ValidCall | ToolResult]:
    """Each call that can be ordered, and in place of the others their result."""

    def check(position: int, call: ToolCall) -> ValidCall | ToolResult:
        # Cut arguments can be valid, as when none had come yet. So the last call of a cut reply never runs.
        if reply.finish != "stop" and position == len(reply.tool_calls):
            return ToolResult(CUT_OFF, True)
        if call.name not in plan.routes:
            return ToolResult(f"There is no tool {call.name!r}. The tools are: {', '.join(plan.routes)}.", True)
        arguments = parse_arguments(call.arguments)
        if isinstance(arguments, ToolResult):
            return arguments
        return ValidCall(f"{reply.call}.{position}", call.name, plan.routes[call.name], arguments)

    return [check(position, call) for position, call in enumerate(reply.tool_calls, 1)]


def run_calls(run: Run, turn: Turn, calls: list[ValidCall | ToolResult]) -> Flow[list[ToolResult]]:
    """Neighbours that only read run together. Every other call runs alone, in the model's order."""
    results: list[ToolResult] = []
    for reads_only, group in groupby(calls, lambda call: isinstance(call, ValidCall) and call.route.reads_only):
        flows = [_run_call(run, turn, call) for call in group]
        if reads_only:
            results += yield from together(turn, flows)
        else:
            for flow in flows:
                results.append((yield from flow))
    return results


def _run_call(run: Run, turn: Turn, call: ValidCall | ToolResult) -> Flow[ToolResult]:
    if isinstance(call, ToolResult):
        return call
    plan, route = turn.task.plan, call.route
    sandboxed = route.role == "executor"

    def order(lane: int, after: int) -> CallTool:
        workspace = plan.workspace if sandboxed else None
        return CallTool(
            call.id,
            lane,
            after,
            route.replay_safe,
            tool=call.tool,
            arguments=call.arguments,
            workspace=workspace,
        )

    target = (run.home or subjects.ANY_EXECUTOR) if sandboxed else str(plan.code)
    outcome, started = yield from perform(run, turn, route.role, target, order)
    match outcome:
        case Returned():
            return ToolResult(outcome.text, outcome.is_error)
        case Failed():
            return ToolResult(outcome.error, True)
        case Closed():
            return ToolResult(INTERRUPTED if started or route.replay_safe else NOT_RUN, True)
        case Unknown() | Replied():
            return ToolResult(UNKNOWN, True)
