"""A call of one of the agent's callbacks. Whatever goes wrong in the author's function fails the turn."""

from typing import Any, TypeVar

import msgspec

from headrace.actors.host.edits import edits_between
from headrace.actors.host.visit import AuthorError, Visit, as_text
from headrace.agent import memory
from headrace.agent.definition import Agent
from headrace.agent.returns import Call, NextStep
from headrace.agent.scope import Scope
from headrace.messages.base import encode
from headrace.messages.behaviour import Generation, part
from headrace.messages.entries import CallBack, Decided, Failed, Replied, ToolCall
from headrace.messages.mcp import prefixes
from headrace.messages.output import parse_output
from headrace.messages.wire import MAX_TEXT_BYTES
from headrace.run.state import Turn

T = TypeVar("T")


async def perform(visit: Visit, order: CallBack) -> Decided | Replied | Failed:
    try:
        return _storable(await _decide(visit, order))
    except AuthorError as error:
        return Failed(order.call, "callback_failed", f"The callback `{order.callback}` failed: {error}")


async def _decide(visit: Visit, order: CallBack) -> Decided | Replied:
    agent, call = visit.host.agent, order.call
    scope = await visit.scope()

    async def ask(*arguments: object) -> Any:
        return await visit.call(agent.callbacks(order.callback)[0], scope, *arguments)

    match order.callback:
        case "setup":
            for function in agent.callbacks("setup"):
                await visit.call(function, scope)
            return Decided(call)
        case "system_prompt":
            return Decided(call, _optional(str, await ask()))
        case "recall":
            return Decided(call, await visit.with_memory(memory.recall))
        case "prepare_step":
            _, turn = await visit.state()
            return _prepared(turn, scope, _optional(NextStep, await ask()))
        case "loop":
            _, turn = await visit.state()
            return _reply(call, await ask(), turn.output_schema)
        case "repair":
            repaired = _optional(Call, await ask(order.tool_call, order.text))
            return Decided(call, tool_call=_as_made(repaired) if repaired else None)
        case "needs_approval":
            assert order.tool_call
            return Decided(call, yes=await _needs_approval(visit, scope, order.tool_call))
        case "on_step_end":
            await ask(scope.history[-1])
            return Decided(call)
        case "stop":
            condition = agent.stops.get(str(order.text))  # A turn that was just moved may ask for one that is gone.
            return Decided(call, yes=bool(condition and await visit.call(condition, scope)))
        case "on_complete":
            return Decided(call, _optional(str, await ask(order.text or "")))
        case "choose":
            chosen = await ask()
            return Decided(call, _optional(str, chosen.name if isinstance(chosen, Agent) else chosen))


async def _needs_approval(visit: Visit, scope: Scope, call: ToolCall) -> bool:
    tool = visit.host.agent.tools[call.name]
    assert tool.predicate
    try:
        arguments = tool.bind(msgspec.json.decode(call.arguments))
    except msgspec.ValidationError:
        return False  # The tool refuses these too, so nobody is asked about a call that cannot run.
    return bool(await visit.call(tool.predicate, **tool.for_predicate(arguments, scope)))


def _prepared(turn: Turn, scope: Scope, step: NextStep | None) -> Decided:
    if step is None:
        return Decided(scope.call_id)
    generation = _storable(part(Generation, step))
    if conflict := turn.generation.overridden(generation).conflict(list(turn.plan.routes), prefixes(turn.plan.mcp)):
        raise AuthorError(conflict)
    edits = () if step.history is None else edits_between(scope.history, step.history)
    changes = None if generation == Generation() else generation
    return Decided(scope.call_id, generation=changes, model=step.model, edits=edits)


def _reply(call: str, value: object, schema: dict[str, Any] | None) -> Replied:
    values = value if isinstance(value, list | tuple) else [value]
    if calls := [each for each in values if isinstance(each, Call)]:
        if len(calls) < len(values):
            raise AuthorError("It returned a list of calls and other things. Return calls, or else the answer.")
        return Replied(call, "", tool_calls=tuple(map(_as_made, calls)))
    if value is None:
        raise AuthorError("It returned None. Return a headrace.Call, a list of them, or the answer.")
    text = as_text(value)
    if schema is None:
        return Replied(call, "", text)
    # Where the schema wants a string, "12" is that string and not a number.
    output, error = parse_output(text, schema)
    if error and isinstance(value, str) and not parse_output(encode(text).decode(), schema)[1]:
        output, error = text, None
    return Replied(call, "", text, output=output, output_error=error)


def _as_made(call: Call) -> ToolCall:
    return ToolCall(call.tool, as_text(call.arguments))


def _optional(kind: type[T], value: object) -> T | None:
    if value is None or isinstance(value, kind):
        return value
    raise AuthorError(f"It returned a {type(value).__name__}. Return a {kind.__name__}, or None.")


def _storable(value: T) -> T:
    """The value as a reader will get it. An entry that cannot be read back would damage the run for good."""
    try:
        data = encode(value)
        if len(data) > MAX_TEXT_BYTES:
            raise AuthorError(f"What it returned is over the limit of {MAX_TEXT_BYTES:,} bytes.")
        return msgspec.json.decode(data, type=type(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise AuthorError(f"What it returned is not valid: {error}.") from None
