"""Running a user's query.

Three things keep it to reading: its syntax tree is vetted here, its transaction is read-only, and the database was
opened with no access to files, the network or extensions and with its settings locked.
"""

import json
from collections.abc import Iterator
from threading import Timer

import duckdb
from duckdb import DuckDBPyConnection as Connection

from headrace.errors import UsageError
from headrace.messages.base import encode
from headrace.messages.sql import MAX_RESULT_BYTES, MAX_ROWS, Query
from headrace.store.records.database import MEMORY_MIB

TABLE_FUNCTIONS = ("generate_series", "json_each", "json_tree", "range", "unnest")
"""Of the others, some change settings, write logs or run SQL from a string, even inside a SELECT."""

OutOfMemory = duckdb.OutOfMemoryException | MemoryError

_FETCH_ROWS = 2048
_ONLY_SELECT = "The records are read-only. Give one SELECT statement; DESCRIBE, SHOW and SUMMARIZE work too."


def answer(connection: Connection, query: Query) -> bytes:
    """`Rows`, in JSON."""
    with connection.cursor() as session:
        timer = Timer(query.timeout_secs, session.interrupt)
        timer.start()
        try:
            session.execute("BEGIN TRANSACTION READ ONLY")
            return _rows(session, _vetted(session, query.sql), query)
        except (duckdb.Error, MemoryError) as error:
            if is_damage(error) or isinstance(error, duckdb.FatalException):
                raise
            if timer.finished.is_set() or isinstance(error, duckdb.InterruptException):
                raise query.too_slow() from None
            raise _explained(error) from None
        finally:
            timer.cancel()
            timer.join()


def is_damage(error: Exception) -> bool:
    """By the start of the message, since a query can choose the rest."""
    return str(error).startswith(("IO Error", "Serialization Error", "Data Corruption Error"))


def _explained(error: Exception) -> UsageError:
    if isinstance(error, OutOfMemory):
        return UsageError(f"The query needs more than {MEMORY_MIB:,} MiB of memory. Narrow it.")
    if isinstance(error, duckdb.PermissionException):
        return UsageError("A query cannot use files or the network. SHOW TABLES lists what it can read.")
    # The excerpt would show the wrapper too, and count its lines.
    return UsageError(str(error).partition("\n\nLINE ")[0][:2000])


def _vetted(session: Connection, sql: str) -> str:
    """The statement, as a subquery."""
    if "\0" in sql:
        raise UsageError("The query has a NUL character. Remove it.")
    ((serialised,),) = session.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    try:
        tree = json.loads(serialised)
    except RecursionError:
        raise UsageError("The query is nested too deeply. Flatten it.") from None
    if tree.get("error_type") == "parser":
        raise UsageError(f"The query cannot be parsed: {tree['error_message']}.")
    if tree["error"] or len(tree["statements"]) != 1:
        raise UsageError(_ONLY_SELECT + (" A PIVOT needs its IN list." if "pivot" in sql.lower() else ""))
    for node in _nodes(tree):
        kind, function = node.get("type"), node.get("function")
        if isinstance(kind, str) and kind.endswith("_QUERY_NODE"):  # A write inside WITH.
            raise UsageError(_ONLY_SELECT)
        name = function.get("function_name") if isinstance(function, dict) else None
        if kind == "TABLE_FUNCTION" and str(name).lower() not in TABLE_FUNCTIONS:
            raise UsageError(f"A query cannot use {name}(). Its table functions are: {', '.join(TABLE_FUNCTIONS)}.")
    text = bytearray(sql.encode())
    for offset, token in duckdb.tokenize(sql):
        if token == duckdb.token_type.operator and text[offset : offset + 1] == b";":
            text[offset] = ord(" ")
    return f"(\n{text.decode()}\n)"


def _nodes(tree: object) -> Iterator[dict[str, object]]:
    waiting = [tree]
    while waiting:
        match waiting.pop():
            case dict() as node:
                yield node
                waiting += node.values()
            case list() as items:
                waiting += items
            case _:
                pass


def _rows(session: Connection, subquery: str, query: Query) -> bytes:
    """DuckDB writes each row's JSON, so no value passes through a Python type."""
    described = session.execute(f"SELECT * FROM {subquery} LIMIT 0", query.parameters).description
    names, types = [column[0] for column in described], [str(column[1]) for column in described]
    values = ", ".join(_value(f"#{number}", kind) for number, kind in enumerate(types, 1))
    session.execute(f"SELECT json_array({values}) FROM {subquery} LIMIT {MAX_ROWS + 1}", query.parameters)
    pieces: list[bytes] = []
    rows = size = 0
    while fetched := session.fetchmany(_FETCH_ROWS):
        pieces.append(_strict(",".join(row for (row,) in fetched)))
        rows, size = rows + len(fetched), size + len(pieces[-1])
        if rows > MAX_ROWS or size > MAX_RESULT_BYTES:
            limit = f"{MAX_ROWS:,} rows" if rows > MAX_ROWS else f"{MAX_RESULT_BYTES >> 20} MiB"
            raise UsageError(f"The result has more than {limit}. Narrow the query, or page it with LIMIT and OFFSET.")
    return b'{"columns":%b,"types":%b,"rows":[%b]}' % (encode(names), encode(types), b",".join(pieces))


def _value(column: str, kind: str) -> str:
    if kind in ("TIMESTAMP", "TIMESTAMP WITH TIME ZONE"):
        return f"strftime({column}::TIMESTAMP, '%Y-%m-%dT%H:%M:%S.%gZ')"
    return column


def _strict(rows: str) -> bytes:
    """DuckDB writes numbers that JSON does not have. They become null."""
    if "nan" in (lower := rows.lower()) or "inf" in lower:
        return encode(json.loads(f"[{rows}]", parse_constant=lambda _: None))[1:-1]
    return rows.encode()
