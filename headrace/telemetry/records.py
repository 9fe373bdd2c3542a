"""What is observed of calls and turns, in the words that traces and metrics share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, assert_never

from headrace.messages import entries
from headrace.messages.autonomy import ERRANDS
from headrace.messages.behaviour import Generation
from headrace.messages.entries import Call, CallBack, CallHook, CallModel, CallTool, Entry, Outcome
from headrace.messages.history import Setback
from headrace.messages.wire import Usage
from headrace.run.state import Item, Pending

Kind = Literal["model", "tool", "check", "hook", "callback", "internal"]

_LATEST_ITEMS = 32


@dataclass(frozen=True, slots=True)
class Asked:
    """What only the model caller knows of a call."""

    agent: str
    model: str
    """`provider/name`"""
    generation: Generation | None
    latest: Sequence[Item]
    """The end of the history."""
    setbacks: Sequence[Setback]


@dataclass(slots=True)
class CallRecord:
    """One worker's attempt at one call. Times are in Unix seconds."""

    entry: Entry
    order: Call
    role: str
    pool: str
    began_at: float
    inherited: bool = False
    """Another worker began it and was lost. This one only says so."""
    asked: Asked | None = None
    ended_at: float = 0
    outcome: Outcome | None = None
    stored: bool = False
    cancelled: bool = False

    def asks(
        self,
        agent: str,
        model: str,
        generation: Generation | None = None,
        history: Sequence[Item] = (),
        setbacks: Sequence[Setback] = (),
    ) -> None:
        """`setbacks` may still grow."""
        self.asked = Asked(agent, model, generation, history[-_LATEST_ITEMS:], setbacks)

    @property
    def model(self) -> str:
        """The one that answered, or else the one that was asked."""
        if isinstance(self.outcome, entries.Replied):
            return self.outcome.model
        return self.asked.model if self.asked else ""

    @property
    def usage(self) -> Usage | None:
        """It was paid for, whether or not the outcome counts."""
        if isinstance(self.outcome, entries.Replied) or (isinstance(self.outcome, entries.Hooked) and self.asked):
            return self.outcome.usage
        return None

    @property
    def is_check(self) -> bool:
        return isinstance(self.outcome, entries.Returned) and self.outcome.check is not None

    def kind_and_name(self) -> tuple[Kind, str]:
        """A call is ordered only of a tool that the agent has, so no name here is a model's invention."""
        match order := self.order:
            case CallModel():
                return "model", self.model
            case CallTool() if order.tool in ERRANDS or (order.mcp and order.mcp.tool is None):
                return "internal", order.tool
            case CallTool():
                return "check" if self.is_check else "tool", order.tool
            case CallHook():
                return "hook", order.hook.name
            case CallBack():
                return "callback", order.callback
            case _:
                return "internal", "locate"

    def ending(self) -> tuple[str, str | None]:
        """How it ended, and a code for the error if that is one."""
        match outcome := self.outcome if self.stored else None:
            case None | entries.Closed():
                return "cancelled" if self.cancelled else "abandoned", None
            case entries.Unknown():
                return "unknown", "unknown_outcome"
            case entries.Failed():
                return "failed", outcome.reason
            case entries.Returned(invalid=True):
                return "error", "invalid_arguments"
            case entries.Returned() if outcome.is_error or outcome.exit_code:
                return "error", "exit_status" if outcome.exit_code else "tool_error"
            case entries.Hooked(decision="failed"):
                return "error", "hook_error"
            case entries.Hooked(decision="block"):
                return "blocked", None
            case entries.Replied() | entries.Returned() | entries.Hooked():
                return "ok", None
            case entries.Suspended() | entries.Decided() | entries.Located():
                return "ok", None
            case _:
                assert_never(outcome)


def how_it_closed(pending: Pending) -> str:
    if pending.answer is None:
        return "expired" if pending.expired else "withdrawn"
    if pending.request.kind == "question":
        return "answered"
    return "approved" if pending.answer.approved else "denied"
