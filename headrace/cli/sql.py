"""`sql`."""

import sys
from pathlib import Path

from headrace.actors.recorder.actor import ask_or_record
from headrace.bus.embedded import EmbeddedServer
from headrace.cli import output, sql_formats
from headrace.cli.target import Target
from headrace.client import Client
from headrace.client.sql import new_query
from headrace.errors import UsageError
from headrace.messages.sql import MAX_QUERY_BYTES

_BY_SUFFIX = {".csv": "csv", ".json": "json", ".parquet": "parquet", ".txt": "table"}


async def sql(
    target: Target,
    server: str | EmbeddedServer,
    text: str,
    parameters: list[str],
    named_format: str | None,
    path: Path | None,
    timeout_secs: float,
) -> None:
    chosen = _format(named_format, target.json, path)
    query = new_query(_statement(text), _named(parameters), timeout_secs)
    async with Client.at(server, target.root) as client:
        rows = await ask_or_record(client.deployment, target.data_folder, query)
    if path and chosen == "parquet":
        path.write_bytes(sql_formats.as_parquet(rows))
        return
    printed = {"table": sql_formats.as_table, "json": sql_formats.as_json, "csv": sql_formats.as_csv}[chosen](rows)
    if path:
        path.write_bytes(f"{printed}\n".encode())
    else:
        output.data(printed)


def _format(named: str | None, json: bool, path: Path | None) -> str:
    if json and named not in (None, "json"):
        raise UsageError(f"--json and --format {named} do not go together. Give one of them.")
    if named == "parquet" and not path:
        raise UsageError("Parquet needs a file. Name it with --output.")
    chosen = "json" if json else named or (_BY_SUFFIX.get(path.suffix.lower()) if path else "table")
    if chosen is None:
        raise UsageError(f"The name {path} shows no format. End it in .csv, .json or .parquet, or give --format.")
    return chosen


def _statement(text: str) -> str:
    if text != "-":
        return text
    data = sys.stdin.buffer.read(2 * MAX_QUERY_BYTES + 4)
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig").replace("\r\n", "\n")
    except UnicodeError:
        raise UsageError("The query on stdin is not UTF-8. Save it as that.") from None


def _named(parameters: list[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for parameter in parameters:
        name, equals, value = parameter.partition("=")
        if not (name and equals) or name in named:
            raise UsageError(f"--param {parameter} cannot be used. Give each name once, as NAME=VALUE.")
        named[name] = value
    return named
