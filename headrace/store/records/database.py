"""Opening the file and writing to it. The streams have everything, so a file that cannot be used is begun again."""

from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

import duckdb
import msgspec
from duckdb import DuckDBPyConnection as Connection

from headrace import ids
from headrace.messages.base import FORMAT, encode
from headrace.store.records.tables import EDITION, TABLES, VIEWS, Json, Moment, Row
from headrace.store.records.wire import Commit, Cursor

MEMORY_MIB = 1024

_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": f"{MEMORY_MIB}MiB",
    "threads": 2,
}
_TYPES: dict[object, str] = {
    str: "VARCHAR",
    int: "BIGINT",
    float: "DOUBLE",
    list[str]: "VARCHAR[]",
    Moment: "TIMESTAMP",
    Json: "JSON",
}
_SENT_AS = {"TIMESTAMP": "DOUBLE", "JSON": "VARCHAR"}
_AMONG = "run_id IN (SELECT unnest(from_json(?, '[\"VARCHAR\"]')))"
"""A list goes in as JSON, which is many times faster than a Python list."""


def columns(row: type[Row]) -> dict[str, str]:
    def plain(hint: object) -> object:
        return get_args(hint)[0] if get_origin(hint) in (Union, UnionType) else hint

    return {field.name: _TYPES[plain(field.type)] for field in msgspec.structs.fields(row)}


def _create(row: type[Row]) -> str:
    return f"CREATE TABLE {row.table} ({', '.join(f'{name} {kind}' for name, kind in columns(row).items())})"


def _insert(row: type[Row]) -> str:
    kinds = columns(row)
    shape = encode([{name: _SENT_AS.get(kind, kind) for name, kind in kinds.items()}]).decode()
    values = (f"epoch_ms(try_cast(r.{n} * 1000 AS BIGINT))" if k == "TIMESTAMP" else f"r.{n}" for n, k in kinds.items())
    return f"INSERT INTO {row.table} SELECT {', '.join(values)} FROM (SELECT unnest(from_json(?, '{shape}')) AS r)"


_SCHEMA = [*map(_create, TABLES), *(f"CREATE VIEW {name} AS {select}" for name, select in VIEWS.items())]
_STAMP = ids.digest(encode([FORMAT, EDITION, _SCHEMA]))
_INSERTS = {row.table: _insert(row) for row in TABLES}


class Database:
    """Its caller holds the file's lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.connection = self._reopen() or self._begin()
        self.connection.execute("SET GLOBAL TimeZone = 'UTC'; SET lock_configuration = true")

    def cursors(self) -> dict[int, Cursor]:
        ((stored,),) = self.connection.execute("SELECT cursors FROM recorder.progress").fetchall()
        return msgspec.json.decode(stored, type=dict[int, Cursor])

    def count_entries(self, runs: list[str] | None) -> dict[str, int]:
        where, parameters = ("true", []) if runs is None else (_AMONG, [encode(runs).decode()])
        return dict(self.connection.execute(f"SELECT run_id, entries FROM runs WHERE {where}", parameters).fetchall())

    def commit(self, batch: Commit) -> None:
        """Rows and cursors together, so each entry counts once whenever a process dies."""
        forget, resumed = encode(batch.forget).decode(), encode(batch.resumed).decode()
        with self.connection.cursor() as session:
            session.begin()
            for row in TABLES:
                if batch.forget:
                    session.execute(f"DELETE FROM {row.table} WHERE {_AMONG}", [forget])
                if batch.resumed and row.unsettled:
                    session.execute(f"DELETE FROM {row.table} WHERE {row.unsettled} AND {_AMONG}", [resumed])
                if rows := batch.rows.get(row.table):
                    session.execute(_INSERTS[row.table], [rows.decode()])
            session.execute("UPDATE recorder.progress SET cursors = ?", [encode(batch.cursors).decode()])
            session.commit()

    def discard(self) -> None:
        for path in (self.path, *self.path.parent.glob(f"{self.path.name}.wal*")):
            path.unlink(missing_ok=True)

    def _reopen(self) -> Connection | None:
        if not self.path.exists():
            return None
        connection = None
        try:
            connection = duckdb.connect(self.path, config=_SETTINGS)
            if connection.execute("SELECT stamp FROM recorder.progress").fetchall() == [(_STAMP,)]:
                return connection
        except (duckdb.Error, UnicodeError) as error:
            if "Could not set lock" in str(error):  # Another program has it open, and it is sound.
                raise
        if connection:
            connection.close()
        return None

    def _begin(self) -> Connection:
        self.path.parent.mkdir(exist_ok=True)
        self.discard()
        connection = duckdb.connect(self.path, config=_SETTINGS)
        connection.begin()
        connection.execute(";".join([*_SCHEMA, "CREATE SCHEMA recorder"]))
        connection.execute("CREATE TABLE recorder.progress AS SELECT ? AS stamp, '{}' AS cursors", [_STAMP])
        connection.commit()
        return connection
