"""The parts of a conversation."""

from typing import Any, Literal

from headrace.messages.base import Data, Tagged
from headrace.messages.wire import Usage

Status = Literal["ok", "failed", "invalid", "not_run"]


class ToolCall(Data, frozen=True):
    name: str
    arguments: str
    """As the model wrote them, valid or not."""
    provider_id: str = ""
    provider_data: dict[str, Any] | None = None


class Setback(Data, frozen=True):
    """A request that failed within a model call."""

    model: str
    at: float
    """When it failed, in Unix seconds."""
    error: str
    wait_secs: float | None = None
    """Before the same model was asked again. None if the call went on to a fallback."""


class Replied(Tagged, frozen=True, tag="replied"):
    """The model's whole reply."""

    call: str
    model: str
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish: Literal["stop", "length", "filtered"] = "stop"
    usage: Usage = Usage()
    provider_data: dict[str, Any] | None = None
    """What the provider wants back unchanged, such as signed reasoning."""
    output: Any = None
    """In a turn with an output schema: the answer's value, checked against that."""
    output_error: str | None = None
    """Or else, why the answer does not fit."""
    setbacks: tuple[Setback, ...] = ()


class ToolResult(Data, frozen=True):
    text: str
    status: Status = "ok"
    """A command that ran to its end is `ok`, whatever its exit status. `not_run` is denied or cancelled."""
    exit_code: int | None = None

    @property
    def succeeded(self) -> bool:
        return self.status == "ok" and not self.exit_code


class Step(Tagged, frozen=True, tag="step"):
    """A model's reply, with one result for each of its tool calls, in their order."""

    number: int
    reply: Replied
    results: tuple[ToolResult, ...] = ()

    def __post_init__(self) -> None:
        if len(self.results) != len(self.reply.tool_calls):
            raise ValueError("A step needs exactly one result for each of its tool calls.")


class Note(Tagged, frozen=True, tag="note"):
    """Text on the user's side that no task brought: a summary, feedback on an answer, or a rewritten message."""

    text: str


class Edit(Data, frozen=True):
    """`history[start:end] = items`, counted in the history before any edit of the same list."""

    start: int
    end: int
    items: tuple[Note | Step, ...] = ()
