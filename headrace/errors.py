"""Errors that a person can act on. Each message names the cause and the fix.

A run that fails is not an error: it ends in a `Result`.
"""


class HeadraceError(Exception):
    """The base of every error that Headrace raises on purpose."""

    exit_code = 1


class UsageError(HeadraceError):
    """The caller asked for something that cannot be done as asked."""

    exit_code = 2


class PrunedError(UsageError):
    """The run was removed by `headrace prune`."""

    def __init__(self, run: str) -> None:
        super().__init__(f"Run {run} was pruned, with its results and files. Start a new one, with a new `task_id`.")


class SetupError(HeadraceError):
    """Configuration, credentials or the host are not as needed."""

    exit_code = 3


class UnavailableError(SetupError):
    """The NATS server did not answer in time. What was sent may or may not be stored."""


class DamagedError(HeadraceError):
    """Stored data is missing or is not what was written."""


class NewerFormatError(HeadraceError):
    """Stored data was written by a later release."""
