"""What is to be said in an outside channel, and where."""

import re
from typing import NamedTuple

from headrace import ids
from headrace.errors import UsageError
from headrace.messages.base import Data

MAX_POST_CHARS = 100_000

_PLACE = re.compile(r"[^\s/]\S{0,189}")


class Destination(NamedTuple):
    """`BRIDGE:PLACE`. The place is a channel, and may go on with `/THREAD`."""

    bridge: str
    place: str

    @classmethod
    def parse(cls, text: str) -> "Destination":
        bridge, _, place = text.partition(":")
        if not (re.match(ids.NAME_PATTERN, bridge.lower()) and _PLACE.fullmatch(place) and place.isprintable()):
            raise UsageError(
                f"{text[:80]!r} is not a destination. Write BRIDGE:CHANNEL or BRIDGE:CHANNEL/THREAD, as in slack:C123."
            )
        return cls(bridge.lower(), place)

    @property
    def line(self) -> str:
        """The token of the line in which its posts wait their turn: one for each channel.

        Where a channel's own name has a slash, as a repository's does, each of its threads has one.
        """
        return ids.key(self.place if self.place.count("/") > 1 else self.place.partition("/")[0])


class Post(Data, frozen=True):
    """A text for a bridge to deliver."""

    v: int
    place: str
    text: str
    run_id: str | None = None
    """Replies to it continue this run."""
    origin: str | None = None
    """For a hand-off: the destination that is told if it fails."""


class Undelivered(Data, frozen=True):
    """A bridge gave up on something that it had to say for a run."""

    v: int
    destination: str
    error: str
    sent: int
    """How many parts did arrive."""
