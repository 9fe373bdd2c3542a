"""A run's history as the messages of a request, in a form that every provider accepts."""

import re
from collections import OrderedDict
from collections.abc import Sequence

from headrace import ids
from headrace.actors.model.target import Target
from headrace.messages.base import encode
from headrace.messages.entries import Submitted, ToolCall
from headrace.messages.history import Note, Step
from headrace.messages.revision import Revision
from headrace.run.arguments import parse_arguments

EMPTY_REPLY = "(No reply.)"
NO_ANSWER = "(This turn ended before an answer.)"
"""Stands for the reply that a failed or cancelled turn never got. Some servers insist that roles alternate."""

MAX_KEPT_BYTES = 64 << 20

_ONE_MAKER = ("anthropic", "gemini")
"""All the models of these accept each other's signatures. Behind other names there may be any server."""
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")

History = Sequence[Submitted | Note | Step]


class Prompt:
    """One turn's request for one model, as JSON. Each step encodes only what is new."""

    def __init__(self, revision: Revision, task: Submitted, target: Target, history: History) -> None:
        self.messages = bytearray()
        """The elements of the array, without its brackets."""
        functions = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in revision.tools]
        self.tools = encode([{"type": "function", "function": f} for f in functions]) if functions else b""
        self._task = task
        self._target = target
        self._done = 0
        self._last: Submitted | Note | Step | None = None
        self._unanswered = False
        self._call_ids: set[str] = set()
        self._signed_from = _unchanged_from(history, task)
        if revision.instructions.strip():
            self._add({"role": "system", "content": revision.instructions})

    @property
    def size_bytes(self) -> int:
        return len(self.messages) + len(self.tools)

    def leads_to(self, task: Submitted, target: Target, history: History) -> bool:
        same = task is self._task and target.model == self._target.model
        return same and 0 < self._done <= len(history) and history[self._done - 1] is self._last

    def extend(self, history: History) -> None:
        for item in history[self._done :]:
            if isinstance(item, Submitted):
                self._add_task(item)
            elif isinstance(item, Note):
                self._add({"role": "user", "content": item.text})
            else:
                self._add_step(item)
            self._done, self._last = self._done + 1, item

    def _add_task(self, task: Submitted) -> None:
        if self._unanswered:
            self._add({"role": "assistant", "content": NO_ANSWER})
        text = task.text
        if task.task_id == self._task.task_id and task.context is not None:
            context = task.context if isinstance(task.context, str) else encode(task.context).decode()
            text = f"<context>\n{context}\n</context>\n\n{text}"
        self._add({"role": "user", "content": text})
        self._unanswered = True

    def _add_step(self, step: Step) -> None:
        reply, target = step.reply, self._target
        own = reply.model == target.model or (
            target.provider in _ONE_MAKER and reply.model.startswith(f"{target.provider}/")
        )
        message: dict[str, object] = dict(reply.provider_data or {}) if own else {}
        if self._done < self._signed_from:
            message.pop("thinking_blocks", None)
        calls = [self._call(call, f"{step.number}.{n}", own) for n, call in enumerate(reply.tool_calls)]
        blank = None if calls else EMPTY_REPLY
        message |= {"role": "assistant", "content": reply.text if reply.text.strip() else blank}
        self._add(message | {"tool_calls": calls} if calls else message)
        for call, result in zip(calls, step.results, strict=True):
            self._add({"role": "tool", "tool_call_id": call["id"], "content": result.text})
        self._unanswered = bool(calls)

    def _call(self, call: ToolCall, position: str, own: bool) -> dict[str, object]:
        call_id = call.provider_id
        if not own or not call_id or call_id in self._call_ids:
            call_id = ids.digest(position.encode())[:9]  # Mistral takes nine letters and digits, and nothing else.
        self._call_ids.add(call_id)
        valid = call.arguments.strip() and isinstance(parse_arguments(call.arguments), dict)
        function = {
            "name": _NOT_IN_NAMES.sub("_", call.name[:64]) or "unnamed",
            "arguments": call.arguments.strip() if valid else "{}",
        }
        return {**((own and call.provider_data) or {}), "id": call_id, "type": "function", "function": function}

    def _add(self, message: dict[str, object]) -> None:
        if self.messages:
            self.messages += b","
        self.messages += encode(message)


def _unchanged_from(history: History, current: Submitted) -> int:
    """Thinking may be signed over all before it, so it is void up to the last turn that now reads otherwise."""
    start, changed = 0, False
    for position, item in enumerate(history):
        if isinstance(item, Submitted):
            start = position if changed else start
            changed = item.context is not None or item.plan.revision != current.plan.revision
    return start


class Prompts:
    """The prompts of turns that are between two steps. Any of them can be dropped."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, Prompt] = OrderedDict()
        self._size_bytes = 0

    def take(self, run: str, revision: Revision, task: Submitted, target: Target, history: History) -> Prompt:
        """The prompt for the run's next step, which is the caller's alone until it is kept again."""
        prompt = self._remove(run)
        if prompt is None or not prompt.leads_to(task, target, history):
            prompt = Prompt(revision, task, target, history)
        prompt.extend(history)
        return prompt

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
