"""What a recorder and its DuckDB process say to each other, as length-prefixed MessagePack on pipes."""

import msgspec
from msgspec import Struct

from headrace.messages.sql import Query, Refusal

PREFIX_BYTES = 4
MAX_PARALLEL_QUERIES = 4


class Cursor(Struct, frozen=True):
    """How far one run stream is recorded."""

    created: str
    """When the stream was, which tells it from a later one of the same name."""
    seq: int = 0
    at: float = 0
    """When the entry at `seq` was stored, which tells it from one written after a restore."""
    removed: int = 0
    """How many entries the stream had lost when the file was last held against it."""


class GetCursors(Struct, frozen=True, tag=True):
    """Answered with a `dict[int, Cursor]`, by shard."""


class CountEntries(Struct, frozen=True, tag=True):
    """Answered with a `dict[str, int]`: the entries recorded of these runs, or of all."""

    runs: list[str] | None = None


class Commit(Struct, frozen=True, tag=True):
    """One transaction."""

    cursors: dict[int, Cursor]
    forget: list[str]
    """Runs that lose all their rows first."""
    resumed: list[str]
    """Runs that lose their unsettled rows first."""
    rows: dict[str, bytes]
    """A JSON array for each table."""


class Checkpoint(Struct, frozen=True, tag=True):
    """Move the log into the file, so that the next process opens it quickly."""


class Select(Struct, frozen=True, tag=True):
    """Answered with `Rows`."""

    query: Query


Operation = GetCursors | CountEntries | Commit | Checkpoint | Select


class Request(Struct, frozen=True):
    id: int
    operation: Operation


class Response(Struct, frozen=True):
    id: int
    answer: bytes = b""
    """In JSON."""
    refusal: Refusal | None = None


def frame(message: Request | Response) -> bytes:
    data = msgspec.msgpack.encode(message)
    return len(data).to_bytes(PREFIX_BYTES) + data
