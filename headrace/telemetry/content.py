"""All that a span may say of a conversation, on request. Nothing outside this file reads such text for a span."""

from collections.abc import Sequence

from headrace.messages import entries
from headrace.messages.base import encode
from headrace.messages.history import Step
from headrace.messages.wire import Result
from headrace.run.state import Item, Pending, Turn
from headrace.telemetry.records import CallRecord

MAX_CHARS = 16_000
"""For each text."""
MAX_PARTS = 32

Part = dict[str, str]


def of_turn(result: Result, turn: Turn | None) -> dict[str, str]:
    answer = result.response if result.output is None else encode(result.output).decode()
    said = {"gen_ai.output.messages": _output([_text(answer)], "stop")} if answer else {}
    if turn and turn.task.text:
        said["gen_ai.input.messages"] = _json([{"role": "user", "parts": [_text(turn.task.text)]}])
    return said


def of_wait(pending: Pending) -> dict[str, str]:
    said = {"headrace.request.prompt": cut(pending.request.prompt)}
    if pending.answer and pending.answer.text:
        said["headrace.request.answer"] = cut(pending.answer.text)
    return said


def of_call(record: CallRecord) -> dict[str, str]:
    said: dict[str, str] = {}
    if isinstance(record.order, entries.CallTool):
        said["gen_ai.tool.call.arguments"] = cut(_json(record.order.arguments))
    if record.asked and record.asked.latest:
        said["gen_ai.input.messages"] = _json(_since_last_reply(record.asked.latest))
    match outcome := record.outcome:
        case entries.Replied():
            parts = [_text(outcome.text)] if outcome.text else []
            parts += (
                {"type": "tool_call", "id": call.provider_id, "name": cut(call.name), "arguments": cut(call.arguments)}
                for call in outcome.tool_calls[:MAX_PARTS]
            )
            said["gen_ai.output.messages"] = _output(parts, finish_reason(outcome))
        case entries.Returned():
            said["gen_ai.tool.call.result"] = cut(outcome.text)
        case entries.Hooked() if outcome.reason:
            said["headrace.hook.reason"] = cut(outcome.reason)
        case _:
            pass
    return said


def error_of(record: CallRecord) -> str | None:
    return cut(record.outcome.error) if isinstance(record.outcome, entries.Failed) else None


def finish_reason(reply: entries.Replied) -> str:
    if reply.finish == "stop":
        return "tool_call" if reply.tool_calls else "stop"
    return "content_filter" if reply.finish == "filtered" else "length"


def cut(text: str) -> str:
    return text if len(text) <= MAX_CHARS else f"{text[:MAX_CHARS]}... ({len(text) - MAX_CHARS:,} more characters)"


def _since_last_reply(history: Sequence[Item]) -> list[object]:
    """The whole history in every span would make a trace grow with the square of its steps."""
    messages: list[object] = []
    for item in reversed(history):
        if not isinstance(item, Step):
            messages.append({"role": "user", "parts": [_text(item.text)]})
            continue
        if results := [
            {"type": "tool_call_response", "id": call.provider_id, "response": cut(result.text)}
            for call, result in zip(item.reply.tool_calls[:MAX_PARTS], item.results, strict=False)
        ]:
            messages.append({"role": "tool", "parts": results})
        break
    return messages[::-1]


def _output(parts: list[Part], finish: str) -> str:
    return _json([{"role": "assistant", "parts": parts, "finish_reason": finish}])


def _text(text: str) -> Part:
    return {"type": "text", "content": cut(text)}


def _json(value: object) -> str:
    return encode(value).decode()
