"""What is known of a run after some of its journal."""

from collections import deque
from collections.abc import Generator, KeysView
from dataclasses import dataclass, field
from typing import Any, TypeVar

from headrace.messages.behaviour import Behaviour, Generation
from headrace.messages.entries import (
    Answered,
    CallBack,
    CallHook,
    CallModel,
    CallTool,
    Closed,
    Deliver,
    Locate,
    Order,
    Outcome,
    Reported,
    Requested,
    Submitted,
    Tell,
    Wake,
)
from headrace.messages.files import Files
from headrace.messages.history import Note, Step
from headrace.messages.mcp import McpCall, McpTool
from headrace.messages.retention import Release
from headrace.messages.revision import Plan, ToolSpec
from headrace.messages.start import Start
from headrace.messages.wire import Request, Result, ResultState, State, Usage
from headrace.run.proof import Proof

T = TypeVar("T")

Flow = Generator[None, None, T]
"""Logic that yields whenever it needs another fact. Folding the journal again rebuilds it."""

Item = Submitted | Note | Step


@dataclass(frozen=True, slots=True)
class Ending:
    state: ResultState
    reason: str
    error: str | None = None
    response: str = ""
    output: Any = None


@dataclass(slots=True)
class Spent:
    steps: int = 0
    secs: float = 0
    output_chars: int = 0
    usage: Usage = field(default_factory=Usage)
    known_cost_usd: float = 0
    """Of the calls that had a price."""


@dataclass(slots=True)
class Pending:
    """A request that is open."""

    request: Request
    child: str | None = None
    """The call whose child run made it."""
    answer: Answered | None = None
    expired: bool = False
    opened_at: float = 0
    closed_at: float = 0


@dataclass(frozen=True, slots=True)
class Arrival:
    """When a task came, and the `traceparent` of its sender."""

    at: float
    trace: str | None


@dataclass(slots=True)
class Child:
    run: str
    name: str
    task_id: str
    cancelled: bool = False
    facts: int = 0
    waits_for: frozenset[str] = frozenset()
    """The requests in its last report."""
    result: Result | None = None
    """Set when its turn has ended."""


@dataclass(slots=True)
class McpOffer:
    """What a turn has of its MCP servers."""

    plan: Plan | None = None
    """The one that their tools were added to."""
    specs: dict[str, ToolSpec] = field(default_factory=dict)
    calls: dict[str, McpCall] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    """By server, for those that did not answer."""
    asked_at: float = 0


@dataclass(slots=True)
class Turn:
    task: Submitted
    plan: Plan
    """The task's, until the turn is moved."""
    since: int
    """The sequence of the fact that started it."""
    began_at: float = 0
    earlier_senders: tuple[str, ...] = ()
    """In a retry: who asked for it, and for the turns that it continues."""
    earlier_steps: int = 0
    spent: Spent = field(default_factory=Spent)
    begun: bool = False
    """Whether any worker has been heard from."""
    ending: Ending | None = None
    """Once set, no call is ordered, and those that are open are closed."""
    steering: list[Submitted] = field(default_factory=list)
    """Messages that the model gets before its next step."""
    joined: list[Submitted] = field(default_factory=list)
    """Those that it has got. They share the turn's result."""
    notes: dict[str, str] = field(default_factory=dict)
    """From `system_prompt` and `recall`, for this turn's prompts."""
    hook_notes: list[str] = field(default_factory=list)
    """From hooks on the calls that running code has made, for the result of that code."""
    continuations: int = 0
    output_retries: int = 0
    concluding: bool = False
    """A stop condition holds, and only the answer that fits the schema is still to come."""
    succeeded: set[str] = field(default_factory=set)
    """The tools that have."""
    requests: dict[str, Pending] = field(default_factory=dict)
    asked: list[Pending] = field(default_factory=list)
    """All the requests that it has made itself."""
    unattended: bool = False
    """A request has expired although the task would wait only so long. No later one waits."""
    children: dict[str, Child] = field(default_factory=dict)
    waiting: Result | None = None
    """While nothing can go on without a person: the result that says so."""
    timer: str | None = None
    """The one that stands for the time budget."""
    mcp: McpOffer = field(default_factory=McpOffer)
    proof: Proof | None = None
    """Its evidence, from the end of its setup on."""

    @property
    def behaviour(self) -> Behaviour:
        return self.plan.behaviour

    @property
    def is_message(self) -> bool:
        """False for a command that calls on no agent. A retry that has something to do carries its message."""
        return bool(self.task.text)

    @property
    def generation(self) -> Generation:
        return self.behaviour.overridden(self.task.options)

    @property
    def output_schema(self) -> dict[str, Any] | None:
        return self.task.output_schema or self.behaviour.output_schema

    @property
    def senders(self) -> tuple[str, ...]:
        """Who asked for this work."""
        inherited = self.task.parent.senders if self.task.parent else ()
        own = (task.principal for task in (self.task, *self.joined) if task.principal)
        return tuple(dict.fromkeys((*inherited, *self.earlier_senders, *own)))

    def end(self, ending: Ending) -> Ending:
        """The first ending stands."""
        self.ending = self.ending or ending
        return self.ending


@dataclass(slots=True)
class Baseline:
    """The mark of the files as a message found them."""

    name: str
    error: str | None
    reviewed: bool = False


@dataclass(slots=True)
class OpenCall:
    lane: str
    started: bool = False
    outcome: Outcome | None = None
    requested: dict[str, Requested] = field(default_factory=dict)
    """The calls that its code has asked for, by key."""


@dataclass(frozen=True, slots=True)
class Owed:
    """An entry that a supervisor has yet to write."""

    lane: str
    body: Order | Closed
    cause: int
    facts: int
    turn: Turn | None = field(default=None, compare=False, repr=False)
    """The one in which it became owed."""


@dataclass(slots=True)
class Run:
    id: str
    history: list[Item] = field(default_factory=list)
    """What the model sees. The journal keeps what has left it."""
    rewrites: int = 0
    """How often the history has changed other than at its end."""
    skills: dict[str, None] = field(default_factory=dict)
    """Those that the model has loaded, in order."""
    mcp_tools: dict[str, tuple[McpTool, ...]] = field(default_factory=dict)
    """The last list from each server."""
    turn: Turn | None = None
    flow: Flow[Ending] | None = None
    queue: deque[Submitted] = field(default_factory=deque)
    arrivals: dict[str, Arrival] = field(default_factory=dict)
    """By task id, for every task that it has had."""
    principals: set[str | None] = field(default_factory=set)
    """Of the messages that it has accepted."""
    shared_at: int = 0
    """The sequence of the message that made it a conversation of several people."""
    last_task: Submitted | None = None
    """The latest message to have started a turn."""
    baseline: Baseline | None = None
    """That message's, for its self-review."""
    last_turn: Turn | None = None
    """The latest to have ended, of those that called on the agent."""
    result: Result | None = None
    """That of the last turn to end."""
    ended_under: Plan | None = None
    """The plan of the last turn to end."""
    ended_at: float = 0
    """When that was, or when the run was retired."""
    release: Release | None = None
    """What executors were last told of its working files."""
    retired: bool = False
    spent: Spent = field(default_factory=Spent)
    steps: int = 0
    """Numbers the model calls. Unlike `spent`, it counts those that failed."""
    serial: int = 0
    """Numbers the other calls that belong to no reply."""
    calls: dict[str, OpenCall] = field(default_factory=dict)
    decided: dict[str, str | None] = field(default_factory=dict)
    """For each request that is closed, the nonce of the answer that closed it."""
    home: str | None = None
    """The executor that last served it."""
    executor_pools: set[str] = field(default_factory=set)
    """Those that its turns have had. Entries from others are no part of it."""
    files: Files | None = None
    """None while they are as its plan has them."""
    start: Start | None = None
    first_snapshot: str | None = None
    restored: str = ""
    """What was said of the last restore."""
    file_notes: dict[str, None] = field(default_factory=dict)
    """What the model has yet to hear of its files."""
    last_step: tuple[int, list[Item], int] | None = None
    """Its number, and the history with the length that it then had. A fork starts from there."""
    owed: dict[str, Owed] = field(default_factory=dict)
    tails: dict[str, int] = field(default_factory=dict)
    """The last sequence on each lane."""
    facts: int = 0
    seq: int = 0
    """That of the last fact."""
    now: float = 0
    """The time of the last fact, by the server's clock."""

    @property
    def state(self) -> State:
        if self.turn:
            return "waiting" if self.turn.waiting else "running" if self.turn.begun else "pending"
        return "retired" if self.retired else self.result.state if self.result else "pending"

    @property
    def task_ids(self) -> KeysView[str]:
        return self.arrivals.keys()

    @property
    def at_rest(self) -> bool:
        """No worker has anything to do for it."""
        return self.turn is None or self.turn.waiting is not None

    def owe(self, lane: str, body: Order | Closed) -> None:
        self.owed.setdefault(purpose(body), Owed(lane, body, self.seq, self.facts, self.turn))

    def meet(self, principal: str | None, *, shared: bool = False) -> None:
        """Someone has written to the run. With a second person, the first one's memories leave the prompt at once."""
        self.principals.add(principal)
        if not self.shared_at and (shared or len(self.principals) > 1):
            self.shared_at = self.seq
            if self.turn:
                self.turn.notes.pop("recall", None)

    def next_id(self) -> str:
        self.serial += 1
        return f"c{self.serial}"

    def rewrite(self, history: list[Item]) -> None:
        self.history = history
        self.rewrites += 1


def purpose(body: Order | Closed) -> str:
    """The key under which an entry is owed."""
    match body:
        case CallModel() | CallTool() | CallBack() | CallHook() | Locate():
            return f"call {body.call}"
        case Closed():
            return f"close {body.call}"
        case Reported():
            return f"report {body.result.result_id}"
        case Deliver():
            return f"deliver {body.call} {body.key}"
        case Wake():
            return f"wake {body.timer}"
        case Tell():
            return f"tell {body.key}"
        case Release():
            return f"release {body.facts}"
