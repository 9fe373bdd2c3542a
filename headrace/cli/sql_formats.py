"""A query's rows as a table, JSON, CSV or Parquet."""

import csv
import io
from pathlib import Path
from tempfile import TemporaryDirectory

from headrace.cli.output import inert, inert_json, one_line, width
from headrace.errors import UsageError
from headrace.messages.base import encode
from headrace.messages.sql import Rows

_CELL_CHARS = 80
_FORMULA_STARTS = ("=", "+", "-", "@")


def as_json(rows: Rows) -> str:
    return inert_json(encode(rows.dicts()).decode())


def as_table(rows: Rows) -> str:
    """A line for each row. Long text is cut, unless it is the only column."""
    limit = _CELL_CHARS if len(rows.columns) > 1 else None
    columns = []
    for index, name in enumerate(rows.columns):
        values = [row[index] for row in rows.rows]
        numeric = all(value is None or type(value) in (int, float) for value in values)
        cells = [_cell(value, limit) for value in (name, *values)]
        widths = list(map(width, cells))
        widest = max(widths)
        pads = (" " * (widest - each) for each in widths)
        columns.append([pad + cell if numeric else cell + pad for cell, pad in zip(cells, pads, strict=True)])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def as_csv(rows: Rows) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_field, row) for row in (rows.columns, *rows.rows))
    return text.getvalue().removesuffix("\n")


def as_parquet(rows: Rows) -> bytes:
    """Made here, since the recorder's DuckDB can write no file, and may be on another host."""
    import duckdb

    shape = dict(zip(rows.columns, rows.types, strict=True))
    for index, (name, kind) in enumerate(shape.items()):
        # A sum has this type, which Parquet would store as a double.
        if kind == "HUGEINT" and all(abs(row[index] or 0) < 1 << 63 for row in rows.rows):
            shape[name] = "BIGINT"
    with (
        TemporaryDirectory() as folder,
        duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": folder}) as connection,
    ):
        # Read strictly: a value that does not fit its type is an error, and never a null.
        select = "SELECT unnest(from_json_strict(?, ?), max_depth := 2)"
        path = Path(folder) / "rows.parquet"
        try:
            connection.sql(select, params=[as_json(rows), encode([shape]).decode()]).write_parquet(str(path))
        except duckdb.Error as error:
            raise UsageError(f"A column cannot be written as Parquet: {error}. Cast it to VARCHAR.") from None
        return path.read_bytes()


def _text(value: object) -> str:
    return value if isinstance(value, str) else inert_json(encode(value).decode())


def _cell(value: object, limit: int | None) -> str:
    if isinstance(value, float):
        value = round(value, 9)
    text = one_line(inert("NULL" if value is None else _text(value)))
    return text if limit is None or len(text) <= limit else text[: limit - 1] + "…"


def _field(value: object) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it. Numbers stay numbers."""
    if not isinstance(value, str):
        return "" if value is None else _text(value)
    text = inert(value)
    return f"'{text}" if text.startswith("\t") or text.lstrip().startswith(_FORMULA_STARTS) else text
