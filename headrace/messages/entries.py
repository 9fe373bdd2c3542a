"""What a run's journal holds. A fact says what happened; an order is a supervisor's decision."""

from typing import Any, Literal

from headrace.messages.base import Data, Tagged
from headrace.messages.behaviour import Generation
from headrace.messages.files import Files, Saved
from headrace.messages.history import Edit, Note, Setback, Step, ToolResult
from headrace.messages.history import Replied as Replied
from headrace.messages.history import ToolCall as ToolCall
from headrace.messages.hooks import Event, Hook
from headrace.messages.mcp import McpCall, McpTool
from headrace.messages.retention import Pruned, Release
from headrace.messages.revision import Plan, Workspace
from headrace.messages.start import Start
from headrace.messages.verification import Checking, Execution
from headrace.messages.wire import Command, File, Result, TaskOptions, Usage

# Facts from outside.


class Parent(Data, frozen=True):
    """The call that a child run answers."""

    run: str
    call: str
    senders: tuple[str, ...] = ()
    """Who asked for the parent's work."""
    agents: tuple[str, ...] = ()
    """Those above the child, from the top."""
    shared: bool = False
    """Whether several people share the conversation at the top."""


class Submitted(Tagged, frozen=True, tag="submitted"):
    """A task was accepted. It becomes a turn when those before it have ended."""

    task_id: str
    text: str
    plan: Plan
    metadata: dict[str, Any] = {}
    context: Any = None
    principal: str | None = None
    address: str | None = None
    files: tuple[File, ...] = ()
    output_schema: dict[str, Any] | None = None
    options: TaskOptions | None = None
    command: Command | None = None
    parent: Parent | None = None
    reply_to: str | None = None
    origin: "Origin | None" = None
    """With the command `fork`."""
    start: Start | None = None
    """A repository, or `blobs` in the bucket of the executors' pool."""


class Origin(Data, frozen=True):
    """All that a fork takes from another run."""

    run: str
    step: int
    history: tuple[Submitted | Note | Step, ...]
    files: Files
    skills: tuple[str, ...] = ()
    principals: tuple[str | None, ...] = ()


class Rejected(Tagged, frozen=True, tag="rejected"):
    """A task could not be accepted. It gets a run of its own, which keeps what was sent."""

    task_id: str
    reason: str
    error: str
    sent: str
    metadata: dict[str, Any] = {}
    reply_to: str | None = None


class CancelRequested(Tagged, frozen=True, tag="cancel_requested"):
    task_id: str


class Answered(Tagged, frozen=True, tag="answered"):
    """A person answered. The first valid answer to a request counts, and the others change nothing."""

    request_id: str
    nonce: str
    text: str | None = None
    approved: bool | None = None
    principal: str | None = None


class Retired(Tagged, frozen=True, tag="retired"):
    """The run is closed for good."""


class Moved(Tagged, frozen=True, tag="moved"):
    """The task's turn, and those queued behind it, go on under another revision."""

    task_id: str
    plan: Plan


class Woke(Tagged, frozen=True, tag="woke"):
    timer: str


class ChildReported(Tagged, frozen=True, tag="child_reported"):
    """A child run ended, or started to wait."""

    call: str
    result: Result
    facts: int
    """How many the child had, which puts its reports in order."""
    saved: Saved | None = None
    """From a child that shares its parent's files."""


class Requested(Tagged, frozen=True, tag="requested"):
    """Code in a running call wants a tool called."""

    call: str
    key: str
    tool: str
    arguments: dict[str, Any]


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
    executor: str | None = None
    """Its name, for people."""


class Returned(Tagged, frozen=True, tag="returned"):
    """A tool's answer, which the model reads."""

    call: str
    text: str
    is_error: bool = False
    exit_code: int | None = None
    home: str | None = None
    invalid: bool = False
    """The arguments do not fit the tool, so it did not run."""
    tools: tuple[McpTool, ...] | None = None
    """The list that an MCP server was asked for, unless the run has it already."""
    check: Execution | None = None
    """Set if the command was one of the turn's checks."""
    executor: str | None = None
    saved: Saved | None = None


class Suspended(Tagged, frozen=True, tag="suspended"):
    """A tool ended with something to ask a person. The answer becomes its result."""

    call: str
    kind: Literal["question", "approval"]
    prompt: str
    options: tuple[str, ...] = ()


class Decided(Tagged, frozen=True, tag="decided"):
    """What a callback returned. `Callback` says which fields each one sets."""

    call: str
    text: str | None = None
    yes: bool = False
    tool_call: ToolCall | None = None
    generation: Generation | None = None
    model: str | None = None
    edits: tuple[Edit, ...] = ()


class Hooked(Tagged, frozen=True, tag="hooked"):
    """What a hook decided. Whether that stops a call depends on the hook's `blocking` and `on_failure`."""

    call: str
    decision: Literal["allow", "block", "modify", "failed"]
    reason: str = ""
    arguments: dict[str, Any] | None = None
    """With `modify`: those that replace the call's."""
    context: str = ""
    """For the model."""
    usage: Usage = Usage()
    home: str | None = None
    executor: str | None = None
    saved: Saved | None = None


class Located(Tagged, frozen=True, tag="located"):
    """The file that a call is about."""

    call: str
    workspace: str
    paths: tuple[str, ...] = ()
    """Where the path leads, and then its other names. Those in the workspace are relative."""
    diff: str | None = None
    home: str | None = None
    executor: str | None = None
    saved: Saved | None = None


class Failed(Tagged, frozen=True, tag="failed"):
    """The call cannot be carried out, and the model could not mend that. It ends the turn."""

    call: str
    reason: str
    error: str
    setbacks: tuple[Setback, ...] = ()


class Unknown(Tagged, frozen=True, tag="unknown"):
    """The call started and its worker was lost."""

    call: str


class Closed(Tagged, frozen=True, tag="closed"):
    """The supervisor ended the call, because its turn is ending or has moved to other code."""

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

    generation: Generation | None = None
    """For this step only, like `model`."""
    model: str | None = None
    summarise: int = 0
    """If set, the reply is to be a summary of this many items from the start of the history."""
    attempt: int = 0
    """For a summary: how many were tried before it for this step."""


Callback = Literal[
    "setup",  # Before a turn's first prompt.
    "system_prompt",  # Once a turn; `text` is added to the prompt.
    "recall",  # Once a turn; `text` is what the agent remembers.
    "prepare_step",  # `generation`, `model` and `edits`.
    "loop",  # In place of the model, and so its outcome is a `Replied`.
    "repair",  # Gets `tool_call` and `text`, the error; returns a `tool_call` or none.
    "needs_approval",  # Gets `tool_call`; returns `yes`.
    "on_step_end",  # The step is the last item of the history.
    "stop",  # Gets the condition's name as `text`; returns `yes`.
    "on_complete",  # Gets the answer as `text`; returns the `text` that sends the model back, or none.
    "choose",  # Gets the task as `text`; returns a child's name as `text`.
]


class CallBack(Call, frozen=True, tag="call_back", kw_only=True):
    """Run one of the agent's callbacks. It reads the run from the journal, and may run again if interrupted."""

    callback: Callback
    text: str | None = None
    tool_call: ToolCall | None = None


class CallTool(Call, frozen=True, tag="call_tool", kw_only=True):
    tool: str
    arguments: dict[str, Any]
    workspace: Workspace | None = None
    """For executors."""
    mcp: McpCall | None = None
    checking: Checking | None = None
    """For `bash` in a turn that has checks, and for their errands."""


class CallHook(Call, frozen=True, tag="call_hook", kw_only=True):
    hook: Hook
    event: Event
    workspace: Workspace | None = None
    """For executors."""


class Locate(Call, frozen=True, tag="locate", kw_only=True):
    """Find where a file tool's path leads and what it would change, for the hooks."""

    tool: str
    arguments: dict[str, Any]
    workspace: Workspace


class Deliver(Tagged, frozen=True, tag="deliver"):
    """The result of a `Requested` call, for the worker that asked."""

    call: str
    key: str
    result: ToolResult


class Wake(Tagged, frozen=True, tag="wake"):
    timer: str
    at: float
    """In Unix seconds."""


class Tell(Tagged, frozen=True, tag="tell"):
    """The fact is in the journal of another run: a parent's or a child's."""

    key: str
    run: str
    fact: Submitted | CancelRequested | Answered | Moved | Woke | ChildReported


class Reported(Tagged, frozen=True, tag="reported"):
    """The result is in the results stream."""

    result: Result
    private: bool = False
    """A child run's result goes to its parent only."""


Outcome = Replied | Returned | Suspended | Decided | Hooked | Located | Failed | Unknown | Closed
Placed = Started | Returned | Hooked | Located
"""The facts that say which executor served the call."""
Control = CancelRequested | Answered | Retired | Moved
Fact = Submitted | Rejected | Control | Woke | ChildReported | Requested | Faulted | Started | Outcome
CallOrder = CallModel | CallTool | CallBack | CallHook | Locate
Order = CallOrder | Deliver | Wake | Tell | Reported | Release
Body = Fact | Order | Pruned


class Envelope(Data, frozen=True):
    """An entry as it is stored."""

    v: int
    prev: int = 0
    """The sequence of the entry before it on its lane."""
    cause: int = 0
    """The sequence of the entry that led to it."""
    facts: int = 0
    """For orders: how many facts the run had. With `prev`, this shows a missing entry."""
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
    flaw: Literal["damaged", "newer"] | None = None
    """For what is on an executor's lane and is no fact of an executor. The body is then a `Faulted` that says why."""
