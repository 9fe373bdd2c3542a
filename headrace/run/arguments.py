"""Checking a model's tool call before anything is ordered."""

from dataclasses import dataclass
from typing import Any

import msgspec

from headrace.messages.base import MAX_DEPTH, too_deep
from headrace.messages.history import ToolCall, ToolResult
from headrace.messages.revision import Plan, Route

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

    def as_made(self) -> ToolCall:
        return ToolCall(self.tool, msgspec.json.encode(self.arguments).decode())


def not_run(text: str) -> ToolResult:
    return ToolResult(text, "not_run")


def invalid(text: str) -> ToolResult:
    return ToolResult(text, "invalid")


def invalid_arguments(error: Exception) -> str:
    return f"This call was not run: its arguments are not valid. {error}."


def parse_arguments(raw: str) -> dict[str, Any] | ToolResult:
    """The arguments as an object, or what to tell the model."""
    try:
        arguments = _decode_arguments(raw.strip() or "{}")
        if too_deep(arguments):
            raise RecursionError(f"They are nested more than {MAX_DEPTH} deep")
        return arguments
    except (msgspec.DecodeError, RecursionError) as error:
        if "truncated" in str(error):
            return invalid(CUT_OFF)
        return invalid(f"This call was not run: its arguments must be one JSON object. {error}.")


def check(plan: Plan, active: tuple[str, ...], call_id: str, call: ToolCall) -> ValidCall | ToolResult:
    """The call, if it can be ordered, and otherwise its result."""
    if call.name not in active:
        return invalid(f"There is no tool {call.name!r}. The tools are: {', '.join(active) or 'none at this step'}.")
    arguments = parse_arguments(call.arguments)
    if isinstance(arguments, ToolResult):
        return arguments
    return ValidCall(call_id, call.name, plan.routes[call.name], arguments)
