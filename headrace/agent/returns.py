"""What tools and callbacks return when a plain value will not do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace.messages.behaviour import Generation
from headrace.run.state import Item


@dataclass(frozen=True, slots=True)
class Question:
    """From a tool: the run waits for a person, whose answer becomes the tool's result."""

    prompt: str
    options: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """From a tool: the run waits for a person, whose decision becomes the tool's result."""

    prompt: str


@dataclass(frozen=True, slots=True)
class Call:
    """From `loop` or `repair`: a tool to call."""

    tool: str
    arguments: dict[str, Any] = field(default_factory=dict)


class NextStep(Generation, frozen=True, kw_only=True):
    """From `prepare_step`. A changed `history` lasts, and the rest is for this step only."""

    model: str | None = None
    history: Sequence[Item] | None = None
