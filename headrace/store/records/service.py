"""The process that has the file open. It has no connection to NATS, and ends when its input does."""

import os
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock
from typing import NoReturn

import duckdb
import msgspec

from headrace.errors import UsageError
from headrace.messages.base import encode
from headrace.messages.sql import Refusal
from headrace.store.records import queries, wire
from headrace.store.records.database import MEMORY_MIB, Database

_DATA_BYTES = 3 * MEMORY_MIB << 20
"""DuckDB's own limit does not cover every allocation."""
_NICENESS = 5
"""Runs come first."""


class Service:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._writing = Lock()

    def serve(self) -> None:
        source = sys.stdin.buffer
        # The recorder's own operations keep their order, so a cursor is never read while a commit is under way.
        with ThreadPoolExecutor(wire.MAX_PARALLEL_QUERIES) as readers, ThreadPoolExecutor(1) as writer:
            while size := int.from_bytes(source.read(wire.PREFIX_BYTES)):
                if len(data := source.read(size)) < size:
                    break
                request = msgspec.msgpack.decode(data, type=wire.Request)
                (readers if isinstance(request.operation, wire.Select) else writer).submit(self._handle, request)
            os._exit(0)  # What was committed is in the log, and nobody waits for the rest.

    def _handle(self, request: wire.Request) -> None:
        try:
            response = wire.Response(request.id, self._answer(request.operation))
        except UsageError as error:
            response = wire.Response(request.id, refusal=Refusal.of(error))
        except Exception as error:
            # With memory to spare, a read of our own can only fail on a bad file.
            own_read = isinstance(request.operation, wire.GetCursors | wire.CountEntries)
            if queries.is_damage(error) or (own_read and not isinstance(error, queries.OutOfMemory)):
                self._database.discard()
            _fail(error)
        with self._writing:
            sys.stdout.buffer.write(wire.frame(response))
            sys.stdout.buffer.flush()

    def _answer(self, operation: wire.Operation) -> bytes:
        database = self._database
        match operation:
            case wire.Select(query):
                return queries.answer(database.connection, query)
            case wire.GetCursors():
                database.path.stat()  # If it was deleted, the next process makes it again.
                return encode(database.cursors())
            case wire.CountEntries():
                return encode(database.count_entries(operation.runs))
            case wire.Commit():
                database.commit(operation)
            case wire.Checkpoint():
                database.connection.execute("CHECKPOINT")
        return b"null"


def _fail(error: Exception) -> NoReturn:
    """The recorder starts another process, and reports these words if that fails too."""
    print(" ".join(str(error).split())[:1000], file=sys.stderr, flush=True)
    os._exit(1)


def main() -> None:
    os.umask(0o077)
    os.nice(_NICENESS)
    if sys.platform == "linux" and not 0 <= resource.getrlimit(resource.RLIMIT_DATA)[0] < _DATA_BYTES:
        resource.setrlimit(resource.RLIMIT_DATA, (_DATA_BYTES, _DATA_BYTES))
    try:
        database = Database(Path(sys.argv[1]))
    except (duckdb.Error, OSError) as error:
        _fail(error)
    Service(database).serve()


if __name__ == "__main__":
    main()
