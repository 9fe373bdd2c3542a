"""The two ways in which asking a model goes wrong."""

from collections.abc import Mapping
from typing import Literal

from headrace.errors import HeadraceError

Reason = Literal[
    "no_model",
    "unknown_model",
    "missing_credentials",
    "invalid_credentials",
    "quota_exceeded",
    "context_overflow",
    "rate_limited",
    "model_unavailable",
    "model_refused",
    "reply_too_large",
    "invalid_options",
    "missing_file",
    "daily_cost_budget",
    "cost_unknown",
]


class ModelError(HeadraceError):
    """Another attempt would not help. The message is fit to store and show."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class AttemptError(Exception):
    """One request failed. `said` comes from outside, and may hold a key."""

    def __init__(self, said: str, status: int | None = None, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status)
        self.said = said
        self.status = status
        """None when the connection or the stream broke."""
        self.headers = {name.lower(): value for name, value in (headers or {}).items()}

    @classmethod
    def silent(cls, secs: float) -> "AttemptError":
        return cls(f"it was silent for {secs:g} s")
