"""A run as turns, steps and calls. Unlike the journal's entries, these shapes only ever gain fields."""

from typing import Literal

from msgspec import Struct

from headrace.client.stalls import Stall
from headrace.messages.history import Setback
from headrace.messages.posts import Undelivered
from headrace.messages.wire import Command, Request, Result, State, Usage
from headrace.run.outcomes import CallEnd, RequestEnd

CallKind = Literal["model", "summary", "tool", "child", "hook", "callback", "runtime"]


class CallView(Struct, kw_only=True):
    """One piece of work. Times are Unix seconds, and a call that reached no worker has no `started_at`."""

    call_id: str
    kind: CallKind
    name: str | None = None
    """Of the model, tool, child agent, hook or callback."""
    status: Literal["pending", "running"] | CallEnd = "pending"
    started_at: float | None = None
    ended_at: float | None = None
    executor: str | None = None
    arguments: str = ""
    """JSON, unless it is cut or the model wrote it wrongly."""
    output: str = ""
    """The reply, the tool's result or the error."""
    cut: bool = False
    """Whether `arguments` or `output` is only the start."""
    exit_code: int | None = None
    usage: Usage | None = None
    child_run_id: str | None = None
    restored: str | None = None
    """Set if the run's files had to be restored for this call, as after a failover."""
    setbacks: tuple[Setback, ...] = ()
    """The requests that failed within a model call, and were followed by a retry or a fallback."""


class StepView(Struct, kw_only=True):
    """A model call, and the tool calls that its reply made."""

    step: int
    model: CallView
    calls: list[CallView] = []
    changed_files: bool = False


class RequestView(Struct, kw_only=True):
    """A question or an approval, and what became of it."""

    request: Request
    step: int | None
    opened_at: float
    closed_at: float | None = None
    outcome: Literal["open"] | RequestEnd = "open"
    principal: str | None = None
    answer: str | None = None


class TurnView(Struct, kw_only=True):
    """One task. Its `result` has the answer, the cost and the evidence."""

    task_id: str
    text: str
    state: State = "pending"
    command: Command | None = None
    principal: str | None = None
    attachments: tuple[str, ...] = ()
    revision: str | None = None
    submitted_at: float
    started_at: float | None = None
    ended_at: float | None = None
    joined: str | None = None
    """For a message that steered a turn in progress: that turn's task, which has the steps."""
    steps: list[StepView] = []
    calls: list[CallView] = []
    """Those that belong to no step: hooks, callbacks, checks, summaries and the stages of a workflow."""
    requests: list[RequestView] = []
    result: Result | None = None


class Timeline(Struct, kw_only=True):
    """One run, from its first task to now."""

    run_id: str
    agent: str | None = None
    state: State = "pending"
    address: str | None = None
    reply_to: str | None = None
    parent_run_id: str | None = None
    origin_run_id: str | None = None
    """For a fork, with `origin_step`. The steps up to there stay with the origin."""
    origin_step: int | None = None
    children: list[str] = []
    created_at: float = 0
    updated_at: float = 0
    usage: Usage = Usage()
    requests: tuple[Request, ...] = ()
    """What it needs of people now, for itself and for its children."""
    stalls: tuple[Stall, ...] = ()
    undelivered: tuple[Undelivered, ...] = ()
    cursor: str = "0"
    """Follow the run's activity from here to miss nothing."""
    turns: list[TurnView] = []

    def every_call(self) -> list[CallView]:
        in_steps = (call for turn in self.turns for step in turn.steps for call in (step.model, *step.calls))
        return [*in_steps, *(call for turn in self.turns for call in turn.calls)]
