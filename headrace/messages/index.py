"""The documents in the index stream, beside revisions."""

from headrace.messages.base import Data


class Catalog(Data, frozen=True):
    """The published agents."""

    v: int
    agents: dict[str, str]
    """From name to current revision."""


class Marker(Data, frozen=True):
    """The lasting record that a task was seen."""

    v: int
    run: str
    origin: int
    """Its sequence in the tasks stream, which tells a redelivery from a second publication."""
    revision: str | None = None
    """None if it was rejected. That started no work, so its id may be used again."""


class Address(Data, frozen=True):
    v: int
    run: str


class Layout(Data, frozen=True):
    """What `headrace provision` made, for the keys that cannot ask JetStream."""

    v: int
    shards: int
    pools: tuple[str, ...]
