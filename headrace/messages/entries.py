"""What a run's journal holds. A fact says what happened; an order is a supervisor's decision."""

from typing import Any, Literal

from headrace.messages.base import Data
from headrace.messages.revision import Plan, Workspace
from headrace.messages.wire import Result, Usage


class Tagged(Data, frozen=True, tag_field="type"):
    pass


# Facts from outside.


class Submitted(Tagged, frozen=True, tag="submitted"):
    """A task was accepted. It becomes a turn when those before it have ended."""

    task_id: str
    text: str
    plan: Plan
    metadata: dict[str, Any] = {}
    context: Any = None


class Rejected(Tagged, frozen=True, tag="rejected"):
    """A task could not be accepted. It gets a run of its own, which keeps what was sent."""

    task_id: str
    reason: str
    error: str
    sent: str
    metadata: dict[str, Any] = {}


class CancelRequested(Tagged, frozen=True, tag="cancel_requested"):
    task_id: str


class Faulted(Tagged, frozen=True, tag="faulted"):
    """A worker gave up on the order stored at `order_seq`."""

    order_seq: int
    error: str


# Facts about calls: an optional claim, then exactly one outcome.


class Started(Tagged, frozen=True, tag="started"):
    """The claim on a call that must not run twice."""

    call: str
    nonce: str
    home: str | None = None
    """The executor that holds the workspace."""


class ToolCall(Data, frozen=True):
    name: str
    arguments: str
    """As the model wrote them, valid or not."""
    provider_id: str = ""
    provider_data: dict[str, Any] | None = None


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


class Returned(Tagged, frozen=True, tag="returned"):
    """A tool's answer, which the model reads."""

    call: str
    text: str
    is_error: bool = False
    exit_code: int | None = None
    home: str | None = None


class Failed(Tagged, frozen=True, tag="failed"):
    """The call cannot be carried out, and the model could not mend that. It ends the turn."""

    call: str
    reason: str
    error: str


class Unknown(Tagged, frozen=True, tag="unknown"):
    """The call started and its worker was lost."""

    call: str


class Closed(Tagged, frozen=True, tag="closed"):
    """The supervisor ended the call, because its turn is ending."""

    call: str


# Orders.


class Call(Tagged, frozen=True):
    """Work with one outcome, which goes on the worker's lane number `lane` after sequence `after`."""

    call: str
    lane: int
    after: int
    replay_safe: bool = False


class CallModel(Call, frozen=True, tag="call_model"):
    """The conversation is the journal up to here."""


class CallTool(Call, frozen=True, tag="call_tool", kw_only=True):
    tool: str
    arguments: dict[str, Any]
    workspace: Workspace | None = None
    """For executors."""


class Reported(Tagged, frozen=True, tag="reported"):
    """The result is in the results stream."""

    result: Result


Outcome = Replied | Returned | Failed | Unknown | Closed
Fact = Submitted | Rejected | CancelRequested | Faulted | Started | Outcome
Order = CallModel | CallTool | Reported
Body = Fact | Order


class Envelope(Data, frozen=True):
    """An entry as it is stored."""

    v: int
    prev: int = 0
    """The sequence of the entry before it on its lane."""
    cause: int = 0
    """The sequence of the entry that led to it."""
    facts: int = 0
    """For orders: how many facts the run had. With `prev`, this shows a missing entry."""
    principal: str | None = None
    trace: str | None = None
    """A W3C `traceparent`."""
    body: Body | None = None
    blob: str | None = None
    """In place of a large body: the object that holds it."""


class Entry(Data, frozen=True):
    """An entry as it is read."""

    run: str
    lane: str
    seq: int
    body: Body
    prev: int = 0
    facts: int = 0
    trace: str | None = None
    at: float = 0.0
    """When the server stored it, in Unix seconds."""
    size_bytes: int = 0
