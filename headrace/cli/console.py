"""Sign-in links for the web console: the one that `up` prints, and `headrace console` for another."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from headrace.cli import output
from headrace.cli.command import Target, command
from headrace.errors import UsageError

_URL_FILE = "http-url"

app = typer.Typer()


@command(app)
async def console(
    target: Target,
    url: Annotated[
        str | None, Option("--url", metavar="URL", help="Where your browser reaches it, if not where it listens.")
    ] = None,
) -> None:
    """Print a new link that signs you in to the web console."""
    link = _link(target, url)
    if target.json:
        output.json({"console": link})
    else:
        output.data(link)


@contextmanager
def noted(data: Path, url: str | None) -> Iterator[None]:
    """Leave word of the listener for `headrace console`, which has `--url` where that cannot be done."""
    file = data / _URL_FILE
    if url:
        with suppress(OSError):
            file.write_text(url)
    try:
        yield
    finally:
        with suppress(OSError):
            if file.read_text() == url:
                file.unlink()


def _link(target: Target, url: str | None) -> str:
    """It is signed here, so the token is sent nowhere."""
    from headrace.bridges.http.access import existing_token
    from headrace.bridges.http.passes import Passes
    from headrace.bus.embedded.home import only_running

    data = (not (target.agent or target.data or target.nats) and only_running()) or target.data_folder
    if url is None:
        try:
            url = (data / _URL_FILE).read_text()
        except OSError:
            raise UsageError(f"No console is up for {data}. Start one with `headrace up`, or give --url.") from None
    if not url.lower().startswith(("http://", "https://")):
        raise UsageError(f"{url!r} is not a console's URL. Write it as in https://agents.example.com.")
    return Passes(existing_token(data).encode()).link(url)
