"""How long working files stay, and what is left of a run that was pruned."""

from typing import Annotated

from msgspec import Meta

from headrace import ids
from headrace.messages.base import Data, Tagged

_Secs = Annotated[float, Meta(ge=0, le=1e9)]
_KEY_DIGITS = 12


class Retention(Data, frozen=True, forbid_unknown_fields=True):
    """`[retention]`"""

    completed_secs: _Secs | None = None
    """How long executors keep the working files of a completed run. By default, until it is pruned."""
    failed_secs: _Secs | None = None
    """The same for a failed run."""
    cancelled_secs: _Secs | None = None
    """The same for a cancelled run."""
    retired_secs: _Secs | None = None
    """The same for a retired run."""


class Release(Tagged, frozen=True, tag="release"):
    """When executors may delete the run's working files. The latest stands."""

    at: float | None = None
    """In Unix seconds. None takes an earlier release back."""
    copy: str | None = None
    """The working copy that is current. This and the rest are as in `Files`."""
    resets: int = 0
    unsaved: bool = False
    facts: int = 0
    """How many the run had, which tells it from an earlier one that said the same."""


class Pruned(Tagged, frozen=True, tag="pruned"):
    """The run is removed. This stays for ever, so that no late writer can begin its journal again."""

    tasks: tuple[str, ...] = ()
    """A short key for each task that it had."""

    def had(self, task_id: str) -> bool:
        return short_key(task_id) in self.tasks


def short_key(task_id: str) -> str:
    return ids.key(task_id)[:_KEY_DIGITS]
