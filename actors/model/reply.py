"""The one accumulator under both paths: chunks go in, and a whole reply comes out or none."""

from collections.abc import Callable
from typing import Literal

from msgspec.structs import replace

from headrace.actors.model.chunks import Chunk, Counts, Delta
from headrace.actors.model.errors import AttemptError, ModelError
from headrace.actors.model.prices import usage_of
from headrace.actors.model.reasoning import Reasoning
from headrace.actors.model.server_tools import PROVIDER, ServerTools
from headrace.actors.model.target import Target
from headrace.actors.model.tool_calls import ToolCalls
from headrace.messages.base import encode
from headrace.messages.entries import Replied

MAX_REPLY_CHARS = 4 << 20

_FINISHES: dict[str, Literal["length", "filtered"]] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "filtered",
}
BROKEN_OFF = (
    "error",
    "abort",
    "network_error",
    "insufficient_system_resource",
    "malformed_function_call",
    "malformed_response",
    "unexpected_tool_call",
)
"""Finish reasons with which a provider says that it failed."""


class Accumulator:
    """One attempt's reply."""

    def __init__(self, target: Target, write: Callable[[str], None]) -> None:
        self.finish_reason: str | None = None
        self.counts: Counts | None = None
        self._target = target
        self._write = write
        self._text: list[str] = []
        self._calls = ToolCalls()
        self._reasoning = Reasoning()
        self._server_tools = ServerTools() if target.provider == PROVIDER else None
        self._refused = False
        self._size_chars = 0

    def add(self, chunk: Chunk) -> None:
        if chunk.error:
            code = chunk.error.get("code") if isinstance(chunk.error, dict) else None
            status = int(str(code)) if str(code).isdecimal() and len(str(code)) == 3 else None
            raise AttemptError(encode({"error": chunk.error}).decode(), status)
        self.counts = chunk.usage or self.counts
        if chunk.choices:
            choice = chunk.choices[0]
            self.finish_reason = choice.finish_reason or self.finish_reason
            native = choice.provider_specific_fields and choice.provider_specific_fields.native_finish_reason
            for reason in (choice.finish_reason, native):
                if reason and reason.lower() in BROKEN_OFF:
                    raise AttemptError(f"it broke the reply off with {reason}")
            if choice.delta:
                self._add(choice.delta)
            elif message := choice.message:
                calls = [replace(call, index=n) for n, call in enumerate(message.tool_calls or ())]
                self._add(replace(message, tool_calls=calls))

    def whole(self, call: str) -> Replied:
        """A stream that merely ends proves nothing: the provider must have said why it stopped."""
        if not self.finish_reason:
            raise AttemptError("the stream ended before the reply did")
        data = self._reasoning.fields()
        if self._server_tools:
            data = (data or {}) | self._server_tools.fields(self._text, self._reasoning.blocks) or None
        return Replied(
            call,
            self._target.model,
            "".join(self._text),
            self._calls.whole(),
            "filtered" if self._refused else _FINISHES.get(self.finish_reason.lower(), "stop"),
            usage_of(self._target, self.counts),
            data,
        )

    def _add(self, delta: Delta) -> None:
        text = delta.content or delta.refusal or ""
        self._refused |= bool(delta.refusal)
        self._size_chars += len(text) + self._reasoning.add(delta) + sum(map(self._calls.add, delta.tool_calls or ()))
        if self._server_tools:
            self._size_chars += self._server_tools.add(delta, len(self._text), len(self._reasoning.blocks))
        if self._size_chars > MAX_REPLY_CHARS:
            raise ModelError(
                "reply_too_large",
                f"The reply of {self._target} went past {MAX_REPLY_CHARS:,} characters. "
                "Ask for less at a time, or limit the output on the server.",
            )
        if text:
            self._text.append(text)
            self._write(text)
