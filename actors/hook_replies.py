"""What a shell or HTTP hook answers, as its decision."""

from codecs import BOM_UTF8
from typing import Any, Literal

import msgspec

from headrace.messages.base import MAX_DEPTH, too_deep
from headrace.messages.entries import CallHook, Hooked
from headrace.messages.hooks import MAX_REPLY_BYTES


class _Reply(msgspec.Struct, forbid_unknown_fields=True):
    """Strict, so that a misspelt veto is a failure and not a pass."""

    decision: Literal["allow", "block", "modify"] | None = None
    reason: str | None = None
    tool_args: dict[str, Any] | None = None
    context: str | None = None


def failed(order: CallHook, reason: str) -> Hooked:
    return Hooked(order.call, "failed", reason.strip())


def timed_out(order: CallHook) -> Hooked:
    return failed(order, f"It was stopped after {order.hook.timeout_secs:g} s.")


def decision(order: CallHook, answer: bytes) -> Hooked:
    if len(answer) > MAX_REPLY_BYTES:
        return failed(order, f"Its reply is over the limit of {MAX_REPLY_BYTES:,} bytes.")
    try:
        reply = msgspec.json.decode(answer.removeprefix(BOM_UTF8).strip() or b"{}", type=_Reply)
    except (ValueError, RecursionError) as error:
        return failed(order, f"Its reply must be empty or one JSON decision: {str(error)[:200]}.")
    if (reply.decision == "modify") != (reply.tool_args is not None):
        return failed(order, 'Its reply must have both `"decision": "modify"` and `tool_args`, or neither.')
    if reply.decision == "modify" and not (order.hook.vetoes and order.event.event == "PreToolUse"):
        return failed(order, "Only a blocking PreToolUse hook can modify a call.")
    if too_deep(reply.tool_args):
        return failed(order, f"Its `tool_args` are nested more than {MAX_DEPTH} deep.")
    return Hooked(order.call, reply.decision or "allow", reply.reason or "", reply.tool_args, reply.context or "")
