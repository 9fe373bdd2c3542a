"""What an author says about an agent's loop, as data. The run logic reads nothing else of a revision."""

import re
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, structs

from headrace.ids import NAME_PATTERN
from headrace.messages.autonomy import Autonomy, SelfReview
from headrace.messages.base import Data
from headrace.messages.hooks import MAX_HOOKS, Hook
from headrace.messages.retention import Retention
from headrace.messages.verification import VerificationPolicy

Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
Positive = Annotated[int, Meta(gt=0)]
Amount = Annotated[float, Meta(gt=0, le=1e9)]
OnBusy = Literal["queue", "steer", "refuse"]

S = TypeVar("S", bound=Data)


def part(kind: type[S], whole: Data) -> S:
    """The fields of `kind`, from a struct that has them among others."""
    return kind(**{name: getattr(whole, name) for name in kind.__struct_fields__})


class Generation(Data, frozen=True, forbid_unknown_fields=True):
    """How the model is asked. An agent sets these, and a task or a step can override each."""

    active_tools: tuple[str, ...] | None = None
    """The tools that the model may call. By default, all."""
    tool_order: tuple[str, ...] | None = None
    """These are offered first, and the others after them in alphabetical order."""
    tool_choice: str | None = None
    """`auto`, `none`, `required`, or the name of the tool that must be called."""
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    """How much the model's replies vary. Unset, the provider decides."""
    max_tokens: Positive | None = None
    """For one reply."""
    provider_options: dict[str, Any] | None = None
    """Further fields for the body of the request."""

    def overridden(self, by: "Generation | None") -> "Generation":
        given = {name: getattr(by, name) for name in Generation.__struct_fields__} if by else {}
        return structs.replace(part(Generation, self), **{k: v for k, v in given.items() if v is not None})

    def conflict(self, tools: "list[str]", later: tuple[str, ...] = ()) -> str | None:
        """What is wrong with these settings for an agent with these tools, and others that start as in `later`."""
        forced = () if self.tool_choice in (None, "auto", "none", "required") else (self.tool_choice,)
        named = {"active_tools": self.active_tools, "tool_order": self.tool_order, "tool_choice": forced}
        for option, names in named.items():
            for name in names or ():
                if name not in tools and not name.startswith(later):
                    return f"`{option}` names {name!r}, which is not a tool. The tools are: {', '.join(tools)}."
        active = [*tools, *forced] if self.active_tools is None else self.active_tools
        if (forced and forced[0] not in active) or (self.tool_choice == "required" and not active):
            return f"`tool_choice` is {self.tool_choice!r}, and `active_tools` leaves no such tool. Change one."
        return None


class Budget(Data, frozen=True, forbid_unknown_fields=True):
    """`[limits.run]`: for all of a run's turns together."""

    max_steps: Positive | None = None
    """Replies of the model."""
    max_secs: Amount | None = None
    """Time spent waiting for a person does not count."""
    max_tokens: Positive | None = None
    """In and out, those of child runs included."""
    max_cost_usd: Amount | None = None
    """US dollars, those of child runs included."""
    max_output_chars: Positive | None = None
    """Of the model's text and arguments."""


class Limits(Budget, frozen=True):
    """`[limits]`: for one turn."""

    max_steps: Positive = 50
    """Replies of the model in one turn."""
    max_continuations: Annotated[int, Meta(ge=0)] = 3
    """How often the completion hook and required checks may send the model back."""
    daily_cost_usd: Amount | None = None
    """For all the agent's runs in one UTC day."""
    run: Budget = Budget()


class Rule(Data, frozen=True, forbid_unknown_fields=True):
    """Gates the calls of a tool whose arguments all match."""

    tool: str
    """A glob."""
    arguments: dict[str, str] = {}
    """From an argument's name to a regular expression that is searched for in it."""

    def __post_init__(self) -> None:
        for name, pattern in self.arguments.items():
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"The pattern for `{name}` is not a regular expression: {error}") from None


class Approval(Data, frozen=True, forbid_unknown_fields=True):
    """`[approval]`"""

    require: tuple[str | Rule, ...] = ()
    """The calls that wait for a person: globs for a tool's name, or rules."""
    approvers: tuple[str, ...] = ()
    """Who may decide. By default, anyone who can reach the deployment."""
    self_approval: bool | None = None
    """Whether the sender of a task may approve its calls. By default, only if there is no `approvers` list."""
    expire_secs: Amount | None = None
    """How long a question or an approval waits. By default, for ever."""

    @property
    def allows_self(self) -> bool:
        return not self.approvers if self.self_approval is None else self.self_approval


class StopWhen(Data, frozen=True, forbid_unknown_fields=True):
    """A condition that ends the turn after a step. Each has exactly one field."""

    steps: Positive | None = None
    """The turn has had this many steps."""
    tool_result: str | None = None
    """The name of a tool that has succeeded in this turn."""
    any: "tuple[StopWhen, ...] | None" = None
    """One of these conditions holds."""
    all: "tuple[StopWhen, ...] | None" = None
    """Each of these conditions holds."""
    custom: str | None = None
    """The name of a callback."""

    def __post_init__(self) -> None:
        if sum(bool(value) for value in structs.astuple(self)) != 1:
            raise ValueError("A stop condition needs exactly one of `steps`, `tool_result`, `any` and `all`")


class Behaviour(Generation, frozen=True):
    on_busy: OnBusy = "queue"
    """What becomes of a message that arrives during a turn."""
    history: bool = True
    """Whether a turn sees the turns before it."""
    tool_failure: Literal["return_to_model", "return_to_user", "fail"] = "return_to_model"
    """What follows a tool's error."""
    stop_when: StopWhen | None = None
    """A condition that ends the turn after a step."""
    output_schema: dict[str, Any] | None = None
    """A JSON Schema for the answer."""
    approval: Approval = Approval()
    autonomy: Autonomy | None = None
    """Calls above this preset's risk need approval. Unset, only `[approval]` and a tool's own `approval` ask."""
    self_review: SelfReview = "off"
    """When a read-only agent reviews a turn's changes: `on` always, `auto` unless small, `ask` if a person agrees."""
    verification: VerificationPolicy = VerificationPolicy()
    limits: Limits = Limits()
    retention: Retention = Retention()
    hooks: Annotated[tuple[Hook, ...], Meta(max_length=MAX_HOOKS)] = ()
    """What runs around a turn and its tool calls, in the order in which it fires."""
    # In place of a model's loop, one of these. Each names child agents.
    pipeline: tuple[Name, ...] = ()
    """Child agents, each of which gets the answer of the one before."""
    parallel: tuple[Name, ...] = ()
    """Child agents that all get the task at once."""
    route: tuple[Name, ...] = ()
    """Child agents, one of which gets the task."""
