"""The documents in the index stream, beside revisions."""

import msgspec

from headrace import ids
from headrace.messages.base import Data
from headrace.messages.wire import Task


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
    fingerprint: str | None = None
    """Of the task that was accepted, which tells a repeat from another task under the same id."""


def fingerprint(task: Task) -> str:
    """The same whether its files are inline or in objects, and in any order of keys. `start` does not count."""
    files = [(file.name, file.media_type, file.blob or ids.digest(file.data or b"")) for file in task.files]
    rest = msgspec.structs.replace(task, files=(), start=None)
    return ids.digest(msgspec.json.encode((rest, files), order="sorted"))[:16]


class Address(Data, frozen=True):
    v: int
    run: str


class Layout(Data, frozen=True):
    """What `headrace provision` made, for the keys that cannot ask JetStream."""

    v: int
    shards: int
    pools: tuple[str, ...]
