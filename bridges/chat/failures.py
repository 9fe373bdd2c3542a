"""The ways in which a platform says no."""

from collections.abc import Iterable

from headrace.errors import HeadraceError, SetupError

_ERROR_CHARS = 1000


class RateLimitedError(SetupError):
    """Try again after `secs`, as often as it takes."""

    def __init__(self, secs: float) -> None:
        super().__init__(f"The platform asks for a pause of {secs:g} s.")
        self.secs = secs


class TemporaryError(SetupError):
    """Try again, with longer and longer pauses, for about an hour."""


class TokenError(TemporaryError):
    """It stops a bridge from starting. Later on, replies wait for the token to be put right."""


class PermanentError(SetupError):
    """Another try would end the same way."""


def described(error: BaseException, secrets: Iterable[str]) -> str:
    """An error as it may be logged or stored."""
    text = str(error) if isinstance(error, HeadraceError) else f"{type(error).__name__}: {error}"
    for secret in filter(None, secrets):
        text = text.replace(secret, "***")
    return text[:_ERROR_CHARS]
