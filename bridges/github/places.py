"""Where a conversation is: `OWNER/NAME/NUMBER`, and for a review thread `OWNER/NAME/NUMBER/FIRST_COMMENT`."""

import re
from typing import NamedTuple

from headrace.bridges.chat import PermanentError, Place

_PLACE = re.compile(r"(\w[\w.-]*/(?!\.\.?(?:/|\Z))[\w.-]+)(?:/([1-9]\d*(?:/[1-9]\d*)?))?", re.ASCII)


class Spot(NamedTuple):
    repository: str
    """In lower case."""
    number: int
    review: int | None = None

    @classmethod
    def of(cls, place: Place) -> "Spot":
        return cls(place.channel, *map(int, (place.thread or "").split("/")))

    @property
    def place(self) -> Place:
        return Place(self.repository, f"{self.number}/{self.review}" if self.review else str(self.number))


def parse(text: str) -> Place:
    if not (found := _PLACE.fullmatch(text)):
        raise PermanentError(f"{text[:80]!r} is no place on GitHub. Write OWNER/NAME, or OWNER/NAME/NUMBER.")
    return Place(found[1].lower(), found[2])
