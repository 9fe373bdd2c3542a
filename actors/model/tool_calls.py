"""Whole tool calls, from fragments whose ids and indexes may be missing or repeated."""

from dataclasses import dataclass, field

from headrace.actors.model.chunks import CallFragment, Function, Opaque
from headrace.messages.base import encode
from headrace.messages.entries import ToolCall
from headrace.run.arguments import parse_arguments

_CALL_CHARS = 1024
"""What a call counts for in the size of a reply, so that their number has a bound too."""


@dataclass(slots=True)
class _Call:
    index: int | None
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    provider_data: Opaque = field(default_factory=dict)
    named_again: bool = False
    """Its name came once more, as from a server that repeats it, or for a second call just like it."""

    def is_whole(self) -> bool:
        closed = bool(self.arguments) and self.arguments[-1].rstrip()[-1:] in ("}", "")
        return closed and isinstance(parse_arguments("".join(self.arguments).strip() or "{"), dict)


class ToolCalls:
    def __init__(self) -> None:
        self._calls: list[_Call] = []

    def add(self, fragment: CallFragment) -> int:
        """Returns about how much was added."""
        function = fragment.function or Function()
        name, arguments = function.name or "", function.arguments
        text = encode(arguments).decode() if isinstance(arguments, dict) else arguments or ""
        if not (fragment.id or name or text or fragment.extra_content or fragment.provider_specific_fields):
            return 0
        size = len(text)
        call = self._find(fragment, name)
        if call and call.name:
            call.named_again |= bool(name)
            if name not in ("", call.name) or (call.named_again and text.lstrip()[:1] == "{" and call.is_whole()):
                name, call = name or call.name, None
        if call is None:
            call = _Call(fragment.index, fragment.id or "")
            self._calls.append(call)
            size += _CALL_CHARS + len(call.id) + len(name)
        call.id = call.id or fragment.id or ""
        call.name = call.name or name
        if text:
            call.arguments.append(text)
        for key in ("provider_specific_fields", "extra_content"):
            if data := getattr(fragment, key):
                call.provider_data[key] = data
                size += len(encode(data))
        return size

    def whole(self) -> tuple[ToolCall, ...]:
        return tuple(ToolCall(c.name, "".join(c.arguments), c.id, c.provider_data or None) for c in self._calls)

    def _find(self, fragment: CallFragment, name: str) -> _Call | None:
        """A new id opens a new call. Otherwise the index decides, and without one the latest call goes on."""
        for call in reversed(self._calls):
            if fragment.index not in (None, call.index):
                continue
            if not fragment.id or fragment.id == call.id or not (call.id or name):
                return call
        return None
