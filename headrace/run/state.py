"""What is known of a run after some of its journal."""

from collections import deque
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import TypeVar

from headrace.messages.entries import (
    CallModel,
    CallTool,
    Closed,
    Order,
    Outcome,
    Replied,
    Reported,
    Submitted,
)
from headrace.messages.wire import Result, ResultState, State, Usage

T = TypeVar("T")

Flow = Generator[None, None, T]
"""Logic that yields whenever it needs another fact. Folding the journal again rebuilds it."""


@dataclass(frozen=True, slots=True)
class ToolResult:
    text: str
    is_error: bool = False


@dataclass(frozen=True, slots=True)
class Step:
    """A model's reply, with one result for each of its tool calls, in their order."""

    number: int
    reply: Replied
    results: tuple[ToolResult, ...] = ()


@dataclass(frozen=True, slots=True)
class Ending:
    state: ResultState
    reason: str
    error: str | None = None
    response: str = ""


@dataclass(slots=True)
class Turn:
    task: Submitted
    since: int
    """The sequence of the fact that started it."""
    usage: Usage = field(default_factory=Usage)
    begun: bool = False
    """Whether any worker has been heard from."""
    ending: Ending | None = None
    """Once set, no call is ordered, and those that are open are closed."""


@dataclass(slots=True)
class OpenCall:
    lane: str
    started: bool = False
    outcome: Outcome | None = None


@dataclass(frozen=True, slots=True)
class Owed:
    """An entry that a supervisor has yet to write."""

    lane: str
    body: Order | Closed
    cause: int
    facts: int


@dataclass(slots=True)
class Run:
    id: str
    history: list[Submitted | Step] = field(default_factory=list)
    turn: Turn | None = None
    flow: Flow[Ending] | None = None
    queue: deque[Submitted] = field(default_factory=deque)
    task_ids: set[str] = field(default_factory=set)
    result: Result | None = None
    """That of the last turn to end."""
    usage: Usage = field(default_factory=Usage)
    steps: int = 0
    calls: dict[str, OpenCall] = field(default_factory=dict)
    home: str | None = None
    """The executor that holds the workspace."""
    owed: dict[str, Owed] = field(default_factory=dict)
    tails: dict[str, int] = field(default_factory=dict)
    """The last sequence on each lane."""
    facts: int = 0
    seq: int = 0
    """That of the last fact."""
    trace: str | None = None

    @property
    def state(self) -> State:
        if self.turn:
            return "running" if self.turn.begun else "pending"
        return self.result.state if self.result else "pending"

    def owe(self, lane: str, body: Order | Closed) -> None:
        self.owed.setdefault(purpose(body), Owed(lane, body, self.seq, self.facts))


def purpose(body: Order | Closed) -> str:
    """The key under which an entry is owed."""
    match body:
        case Closed():
            return f"close {body.call}"
        case CallModel() | CallTool():
            return f"call {body.call}"
        case Reported():
            return f"report {body.result.result_id}"
