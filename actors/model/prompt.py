"""A run's history as the messages of a request, in a form that every provider accepts."""

import re
from collections import OrderedDict
from dataclasses import dataclass

from blake3 import blake3

from headrace import ids
from headrace.actors.model import briefing, server_tools
from headrace.actors.model.attachments import Fetch, Part, part_of
from headrace.actors.model.chunks import Opaque
from headrace.actors.model.errors import ModelError
from headrace.actors.model.target import Target
from headrace.messages.base import encode
from headrace.messages.entries import Submitted, ToolCall
from headrace.messages.history import Note, Step
from headrace.messages.revision import Revision
from headrace.run.arguments import parse_arguments
from headrace.run.state import Item, Run, Turn

# Some servers insist that roles alternate, from the user's to the user's. These fill the gaps.
EMPTY_REPLY = "(No reply.)"
NO_ANSWER = "(This turn ended before an answer.)"
NOT_YET = "(No answer yet.)"
GO_ON = "(Go on.)"

SIGNED_OVER = "signed_over"
"""In a reply's `provider_data`: the fingerprint of the prompt that its thinking answered."""

MAX_KEPT_BYTES = 64 << 20

_SMALL_BYTES = 8192
"""A prompt of this size is not worth a look at the table."""
_ONE_MAKER = ("anthropic", "gemini")
"""All the models of these accept each other's signatures. Behind other names there may be any server."""
_OURS = (SIGNED_OVER, server_tools.BLOCKS, server_tools.CONTAINER, server_tools.PAUSED)
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


@dataclass(frozen=True, slots=True)
class Subject:
    """What a prompt is made from."""

    run: Run
    turn: Turn
    revision: Revision
    tools: tuple[str, ...]

    def state(self) -> tuple[object, ...]:
        """While this holds, a turn's prompt only grows."""
        run, turn = self.run, self.turn
        return turn.plan.revision, run.rewrites, len(turn.joined), tuple(run.skills), dict(turn.notes), self.tools


class Prompt:
    """One turn's request for one model, as JSON. Each step encodes only what is new."""

    def __init__(self, subject: Subject, target: Target, *, earlier_media: bool = True) -> None:
        run, turn, revision = subject.run, subject.turn, subject.revision
        self.messages = bytearray()
        """The elements of the array, without its brackets."""
        self.runs_code = revision.config.code_execution == target.provider == server_tools.PROVIDER
        self.tools = _tools(subject, [server_tools.TOOL] if self.runs_code else [])
        self.has_earlier_media = False
        self._earlier_media = earlier_media
        self._task, self._state, self._target = turn.task, subject.state(), target
        self._done = self._count = self._words = self._hashed = 0
        self._last: Item | None = None
        self._role = "system"
        self._call_ids: set[str] = set()
        self._server_ids: set[str] = set()
        self._turn_ends: list[int] = []
        self._uncounted: list[str] = []
        self._hasher: blake3 | None = None

        # A retry is a turn of its own over the message of the one before.
        self._opener = (run.last_task or turn.task).task_id
        self._own = {self._opener, *(task.task_id for task in turn.joined)}
        self._preface = briefing.preface(revision, turn, run.skills)
        stable = briefing.stable_system(revision)
        self.stable_chars = len(stable)
        if system := briefing.joined((stable, turn.notes.get("system_prompt", ""))):
            self._add({"role": "system", "content": system})
        if self._preface and not any(isinstance(i, Submitted) and i.task_id == self._opener for i in run.history):
            self._add_user(self._preface)  # A callback has rewritten that message.

    @property
    def size_bytes(self) -> int:
        return len(self.messages) + len(self.tools)

    @property
    def cache_ends(self) -> list[int]:
        return [*self._turn_ends[-2:], self._count - 1]

    def leads_to(self, subject: Subject, target: Target) -> bool:
        history = subject.run.history
        same = subject.turn.task is self._task and target.model == self._target.model and subject.state() == self._state
        return same and 0 < self._done <= len(history) and history[self._done - 1] is self._last

    async def extend(self, history: list[Item], fetch: Fetch) -> None:
        items = history[self._done :]
        for item, following in zip(items, (*items[1:], None), strict=False):
            match item:
                case Submitted():
                    await self._add_task(item, fetch)
                case Note():
                    self._add_user(item.text if item.text.strip() else GO_ON)
                case Step():
                    self._add_step(item, goes_on=not isinstance(following, Submitted | Note))
            self._done, self._last = self._done + 1, item
        if self._role not in ("user", "tool"):
            self._add_user(GO_ON)

    def check_fit(self, target: Target) -> None:
        """No tokenizer is at hand, so this goes by words, each of which takes at least one token."""
        if self.size_bytes < _SMALL_BYTES and not target.endpoint.context_tokens:
            return
        if not (tokens := target.context_tokens) or self.size_bytes <= 4 * tokens:
            return
        self._words += sum(len(text.split()) for text in self._uncounted)
        self._uncounted.clear()
        if self._words > 1.1 * tokens:
            raise ModelError(
                "context_overflow",
                f"The conversation has {self._words:,} words, and does not fit the {tokens:,} tokens of {target}. "
                "Start a new run, or use a model with a larger context.",
            )

    def fingerprint(self) -> str:
        """Of all that is in the prompt so far."""
        self._hasher = self._hasher or blake3(self.tools)
        self._hasher.update(self.messages[self._hashed :])
        self._hashed = len(self.messages)
        return self._hasher.hexdigest(8)

    async def _add_task(self, task: Submitted, fetch: Fetch) -> None:
        own = task.task_id in self._own
        parts: list[Part] = [self._preface] if task.task_id == self._opener else []
        parts.append(briefing.context_of(task) if own else "")
        parts += [await part_of(file, fetch, required=own, media=own or self._earlier_media) for file in task.files]
        content: str | list[Opaque] = briefing.joined(part for part in (*parts, task.text) if isinstance(part, str))
        if media := [part for part in parts if not isinstance(part, str)]:
            self.has_earlier_media |= not own
            self._uncounted.append(str(content))
            content = [*media, {"type": "text", "text": content}]
        if self._role != "system":
            self._turn_ends.append(self._count - 1)
        # The filler depends on the message alone, so that it reads the same in every later turn.
        may_steer = ((task.options and task.options.on_busy) or task.plan.behaviour.on_busy) == "steer"
        self._add_user(content, NOT_YET if may_steer or isinstance(self._last, Note) else NO_ANSWER)

    def _add_user(self, content: str | list[Opaque], filler: str = NOT_YET) -> None:
        # Only Mistral's models take no message straight after a tool's result.
        strict = filler == NO_ANSWER or "stral" in self._target.model.lower()
        if self._role == "user" or (self._role == "tool" and strict):
            self._add({"role": "assistant", "content": filler})
        self._add({"role": "user", "content": content})

    def _add_step(self, step: Step, *, goes_on: bool) -> None:
        if self._role not in ("user", "tool"):
            self._add_user(GO_ON)
        reply, target = step.reply, self._target
        own = reply.model == target.model or (
            target.provider in _ONE_MAKER and reply.model.startswith(f"{target.provider}/")
        )
        calls = [self._call(call, f"{step.number}.{n}", own) for n, call in enumerate(reply.tool_calls)]
        blank = None if calls else EMPTY_REPLY
        message: Opaque = {"role": "assistant", "content": reply.text if reply.text.strip() else blank}
        if own and reply.provider_data:
            message = self._with_data(message, reply.provider_data, goes_on=goes_on and bool(calls))
        self._add(message | {"tool_calls": calls} if calls else message)
        for call, result in zip(calls, step.results, strict=True):
            self._add({"role": "tool", "tool_call_id": call["id"], "content": result.text})

    def _with_data(self, message: Opaque, data: Opaque, *, goes_on: bool) -> Opaque:
        # Thinking may be signed over all before it, so it is void once any of that reads otherwise.
        signed = SIGNED_OVER in data and data[SIGNED_OVER] == self.fingerprint()
        blocks = data.get(server_tools.BLOCKS, []) if self.runs_code else []
        content = list(server_tools.replayed(blocks, self._server_ids, signed=signed, goes_on=goes_on))
        if content:
            return message | {"content": content}
        left_out = _OURS if signed and server_tools.BLOCKS not in data else (*_OURS, "thinking_blocks")
        return {name: value for name, value in data.items() if name not in left_out} | message

    def _call(self, call: ToolCall, position: str, own: bool) -> dict[str, object]:
        call_id = call.provider_id if own else ""
        while not call_id or call_id in self._call_ids:
            # Mistral takes nine letters and digits, and nothing else.
            call_id = ids.digest(position.encode())[:9]
            position += "+"
        self._call_ids.add(call_id)
        valid = call.arguments.strip() and isinstance(parse_arguments(call.arguments), dict)
        function = {
            "name": _NOT_IN_NAMES.sub("_", call.name[:64]) or "unnamed",
            "arguments": call.arguments.strip() if valid else "{}",
        }
        return {**((own and call.provider_data) or {}), "id": call_id, "type": "function", "function": function}

    def _add(self, message: Opaque) -> None:
        if self.messages:
            self.messages += b","
        self.messages += encode(message)
        self._role = message["role"]
        self._count += 1
        if isinstance(message["content"], str):
            self._uncounted.append(message["content"])


def _tools(subject: Subject, hosted: list[Opaque]) -> bytes:
    specs, names = subject.turn.mcp.specs | {tool.name: tool for tool in subject.revision.tools}, subject.tools
    functions = [{"name": n, "description": specs[n].description, "parameters": specs[n].parameters} for n in names]
    tools = [*({"type": "function", "function": function} for function in functions), *hosted]
    return encode(tools) if tools else b""


class Prompts:
    """The prompts of turns that are between two steps. Any of them can be dropped."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, Prompt] = OrderedDict()
        self._size_bytes = 0

    def take(self, subject: Subject, target: Target) -> Prompt:
        """The prompt to extend for the run's next step, which is the caller's alone until it is kept again."""
        prompt = self._remove(subject.run.id)
        return prompt if prompt and prompt.leads_to(subject, target) else Prompt(subject, target)

    def keep(self, run: str, prompt: Prompt) -> None:
        self._remove(run)
        self._kept[run] = prompt
        self._size_bytes += prompt.size_bytes
        while self._size_bytes > MAX_KEPT_BYTES:
            self._remove(next(iter(self._kept)))

    def _remove(self, run: str) -> Prompt | None:
        if prompt := self._kept.pop(run, None):
            self._size_bytes -= prompt.size_bytes
        return prompt
