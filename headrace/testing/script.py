"""What a scripted model is asked, and what it answers."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace.actors.model.prompt import NO_ANSWER, NOT_YET
from headrace.actors.model.summary import SUMMARISE


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's reply. Replies add up: `Reply("Looking.") + call("list_files")`."""

    text: str = ""
    calls: tuple[tuple[str, str], ...] = ()
    """Each is a tool's name and its arguments as text."""
    finish: str | None = None
    """The `finish_reason`, if not the natural one."""
    word_secs: float = 0
    """The pause before each word of the text."""

    def __add__(self, other: "Reply") -> "Reply":
        return Reply(self.text + other.text, self.calls + other.calls, other.finish, self.word_secs)


@dataclass(frozen=True, slots=True)
class Raw:
    """An HTTP response exactly as given, for errors and broken streams."""

    body: str
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=lambda: {"Content-Type": "text/event-stream"})


@dataclass(frozen=True, slots=True)
class Request:
    """A chat completions request."""

    body: dict[str, Any]
    headers: Mapping[str, str]

    @property
    def messages(self) -> list[dict[str, Any]]:
        return list(self.body["messages"])

    @property
    def step(self) -> int:
        """How many replies the model has given in this conversation."""
        return sum(text not in (NO_ANSWER, NOT_YET) for text in self.texts("assistant"))

    @property
    def wants_summary(self) -> bool:
        """Whether it is the request with which a history is compacted."""
        return self.texts("system") == [SUMMARISE]

    def texts(self, role: str) -> list[str]:
        """The contents of the `system`, `user`, `assistant` or `tool` messages, without attached media."""
        contents = [message.get("content") or "" for message in self.messages if message["role"] == role]
        return [c if isinstance(c, str) else "".join(part.get("text", "") for part in c) for c in contents]


Answer = str | Reply | Raw
Script = Sequence[Answer] | Callable[[Request], Answer | Awaitable[Answer]]
"""A list is indexed by `Request.step`, so a request that is made again gets the same answer."""


def call(tool: str, /, **arguments: object) -> Reply:
    """A reply that calls one tool."""
    return Reply(calls=((tool, json.dumps(arguments)),))
