"""How much an agent does without asking, and whether it has its changes reviewed."""

from typing import Literal, get_args

from headrace.messages.base import Data
from headrace.messages.verification import DELIVER, OPEN

Risk = Literal["read_only", "low", "medium", "high", "destructive"]
Autonomy = Literal["ask", "conservative", "balanced", "auto-accept", "yolo"]
SelfReview = Literal["off", "auto", "on", "ask"]

RISKS: tuple[Risk, ...] = get_args(Risk)
"""From the least to the worst."""
PRESETS: tuple[Autonomy, ...] = get_args(Autonomy)
"""From the strictest to the loosest."""

REVIEWER = "self-review"
"""The name of the child agent."""

# What the run logic orders of an executor for itself, so that the answers are facts. No tool can have these names.
PLACE = "run.place"
RATE = "autonomy.rate"
MARK = "review.mark"
DIFF = "review.diff"
ERRANDS = (PLACE, RATE, MARK, DIFF, OPEN, DELIVER)


class Rating(Data, frozen=True):
    """The risk of one call."""

    risk: Risk
    reason: str
