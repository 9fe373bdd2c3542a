"""The `sql` command's options. Like those of `app`, it imports its code when it runs."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from headrace.cli.command import Target, command

app = typer.Typer()


@command(app)
async def sql(
    target: Target,
    query: Annotated[str, Argument(metavar="QUERY", help="One SELECT, or - to read it from stdin. Try `SHOW TABLES`.")],
    param: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Text for $NAME in the query. May be repeated.")
    ] = None,
    format: Annotated[
        Literal["table", "json", "csv", "parquet"] | None,
        Option(case_sensitive=False, help="By default a table, or what the output's name ends in."),
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write to this file.")] = None,
    timeout_secs: Annotated[float, Option(help="How long the query may take, up to 600.")] = 30,
) -> None:
    """Query the records of runs, calls, approvals, cost and checks."""
    server = target.server()
    from headrace.cli.sql import sql

    await sql(target, server, query, param or [], format, output, timeout_secs)
