"""`health`, for the checks of a container or a service."""

from typing import Annotated

import typer
from typer import Option

from headrace.cli import output
from headrace.cli.command import Target, command
from headrace.errors import UsageError

app = typer.Typer(rich_markup_mode=None)

Monitor = Annotated[
    str | None,
    Option(metavar="HOST:PORT", envvar="HEADRACE_MONITOR", help="Where the process serves /health and /metrics."),
]

_PATIENCE_SECS = 5
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@command(app, project="ignore")
async def health(target: Target, monitor: Monitor = None) -> int:
    """Ask a process that was started with --monitor whether it takes work. Exits with 1 if not."""
    from http.client import HTTPConnection, HTTPException

    import msgspec

    from headrace.bridges.hosting import parse_address
    from headrace.messages.health import Health

    if not monitor:
        raise UsageError("Name the process with --monitor HOST:PORT or HEADRACE_MONITOR, as when it was started.")
    host, port = parse_address(monitor)
    try:
        connection = HTTPConnection(_LOOPBACK.get(host, host), port, timeout=_PATIENCE_SECS)
        connection.request("GET", "/health")
        found = msgspec.json.decode(connection.getresponse().read(1 << 20), type=Health)
    except (OSError, UnicodeError, HTTPException, msgspec.DecodeError) as error:
        found = Health.of({"monitor": f"No process reports its health at {monitor}: {error}."})
    if target.json:
        output.json(found)
    else:
        output.line("\n".join(f"{part}: {trouble}" for part, trouble in found.troubles.items()) or "ok")
    return 1 if found.troubles else 0
