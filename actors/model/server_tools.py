"""Anthropic's own code execution. Its calls and results come within a reply, and go back as they came."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from headrace.actors.model.chunks import Delta, Opaque
from headrace.actors.model.errors import ModelError
from headrace.messages.base import encode
from headrace.messages.history import Replied, Step
from headrace.run.arguments import parse_arguments
from headrace.run.state import Item

PROVIDER = "anthropic"
TOOL = {"type": "code_execution_20250825", "name": "code_execution"}

# In a reply's `provider_data`.
BLOCKS = "blocks"
"""All its content but our own tools' calls, in order."""
CONTAINER = "container"
PAUSED = "paused"
"""The provider wants the reply back, to go on with it."""

_USE = "server_tool_use"
_THINKING = ("thinking", "redacted_thinking")
_THINKING_FIELDS = ("type", "thinking", "signature", "data")


class ServerTools:
    """Notes where each of the provider's blocks falls in a reply. litellm repeats the earlier ones with each."""

    def __init__(self) -> None:
        self._marks: list[tuple[int, int, Opaque]] = []
        self._uses = self._results = 0
        self._fields: Opaque = {}

    def add(self, delta: Delta, texts: int, thoughts: int) -> int:
        """After so many pieces of text and blocks of thinking. Returns about how much was added."""
        if not (extras := delta.provider_specific_fields):
            return 0
        uses, results = (extras.server_tool_calls or [])[self._uses :], (extras.tool_results or [])[self._results :]
        self._uses += len(uses)
        self._results += len(results)
        blocks = list(results)
        for use in uses:
            if function := use.function:
                given = parse_arguments(str(function.arguments or "{}"))
                arguments = given if isinstance(given, dict) else {}
                blocks.append({"type": _USE, "id": use.id, "name": function.name, "input": arguments})
        self._marks += [(texts, thoughts, block) for block in blocks]
        if extras.container and extras.container.get("id"):
            self._fields[CONTAINER] = extras.container["id"]
        if extras.stop_reason == "pause_turn":
            self._fields[PAUSED] = True
        return sum(len(encode(block)) for block in blocks)

    def fields(self, texts: list[str], thoughts: list[Opaque]) -> Opaque:
        if not (self._marks or self._fields):
            return {}
        blocks: list[Opaque] = []
        written = thought = 0
        for text_end, thought_end, block in (*self._marks, (len(texts), len(thoughts), None)):
            signed = [each for each in thoughts[thought:thought_end] if each.get("signature") or each.get("data")]
            blocks += [{name: each[name] for name in _THINKING_FIELDS if name in each} for each in signed]
            if (text := "".join(texts[written:text_end])).strip():
                blocks.append({"type": "text", "text": text})
            blocks += [block] if block else []
            written, thought = text_end, thought_end
        return self._fields | {BLOCKS: blocks}


def container_of(history: Sequence[Item]) -> str | None:
    replies = (item.reply for item in reversed(history) if isinstance(item, Step))
    return next(filter(None, ((reply.provider_data or {}).get(CONTAINER) for reply in replies)), None)


def replayed(blocks: list[Opaque], uses: set[str], *, signed: bool, goes_on: bool) -> Iterator[Opaque]:
    """A call may be answered in the next reply. Where a history has only one of the two, that is left out."""
    answered = {block.get("tool_use_id") for block in blocks}
    for block in blocks:
        if block["type"] == _USE:
            if goes_on or block["id"] in answered:
                uses.add(block["id"])
                yield block
        elif block["tool_use_id"] in uses if "tool_use_id" in block else signed or block["type"] not in _THINKING:
            yield block


def continued(paused: Replied, rest: Replied) -> Replied:
    """The two as one reply."""
    before, after = paused.provider_data or {}, rest.provider_data or {}
    plain = [*after.get("thinking_blocks", ()), *([{"type": "text", "text": rest.text}] if rest.text.strip() else ())]
    data = {name: value for name, value in before.items() if name != PAUSED} | after
    if thinking := [*before.get("thinking_blocks", ()), *after.get("thinking_blocks", ())]:
        data["thinking_blocks"] = thinking
    data[BLOCKS] = [*before[BLOCKS], *after.get(BLOCKS, plain)]
    return replace(rest, text=paused.text + rest.text, usage=paused.usage + rest.usage, provider_data=data)


def answer_of(reply: Replied) -> str:
    """Without what the model said before it ran its code."""
    blocks = (reply.provider_data or {}).get(BLOCKS)
    return str(blocks[-1].get("text", "")) if blocks else reply.text


def may_be_lost_container(error: ModelError) -> bool:
    """Anthropic refuses a container that has expired, at times with no more than a 500."""
    if error.reason == "model_unavailable":
        return "HTTP 500" in str(error)
    return error.reason in ("model_refused", "unknown_model") and "container" in str(error).lower()
