"""How much an agent does without asking, and whether it has its changes reviewed."""

from typing import Literal, get_args

Risk = Literal["read_only", "low", "medium", "high", "destructive"]
Autonomy = Literal["ask", "conservative", "balanced", "auto-accept", "yolo"]
SelfReview = Literal["off", "auto", "on", "ask"]

RISKS: tuple[Risk, ...] = get_args(Risk)
"""From the least to the worst."""
PRESETS: tuple[Autonomy, ...] = get_args(Autonomy)
"""From the strictest to the loosest."""
