"""What actors say of themselves, and what the executors of a pool say to each other. All is core NATS."""

from typing import Annotated, Literal

from msgspec import Meta, Raw

from headrace.messages.base import Tagged

MAX_NAME_CHARS = 100
MAX_CAPACITY = 4096

Id = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
ActorState = Literal["up", "standby", "draining", "gone"]


class Presence(Tagged, frozen=True, tag="presence", omit_defaults=False):
    """One actor. A process has one for each kind that it hosts."""

    id: Id
    """That of its process."""
    name: Annotated[str, Meta(max_length=MAX_NAME_CHARS)]
    kind: str
    pool: str
    """`all` for the kinds that have no pools."""
    state: ActorState
    pid: int
    since: float
    """When it started, in Unix seconds."""
    home: Id | None = None
    """For an executor, like the next two: the id of its data folder."""
    busy: int | None = None
    """How many runs have a call in progress there."""
    capacity: Annotated[int, Meta(ge=1, le=MAX_CAPACITY)] | None = None
    trouble: str | None = None
    """Why it takes no new runs, although it is up and has the capacity."""


class Drain(Tagged, frozen=True, tag="drain"):
    """The process is to let its calls end, and stop."""

    id: Id


class Offer(Tagged, frozen=True, tag="offer"):
    """An order that the sender pulled, and that the receiver should serve."""

    sender: Id
    run: str
    """The one whose files the call needs."""
    subject: str
    ack: str
    """Whoever has this subject can renew the order's lease."""
    order: Raw


class Verdict(Tagged, frozen=True, tag="verdict"):
    """The answer to the offer with this `ack`."""

    ack: str
    taken: bool
