"""Hosting bridges in a process, behind one HTTP listener."""

import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from headrace.bus.driver import Driver
from headrace.client import Client
from headrace.errors import SetupError, UsageError
from headrace.messages.bridges import Bridges
from headrace.messages.config import Config
from headrace.messages.health import Health

if TYPE_CHECKING:
    from aiohttp import web

    from headrace.agent.definition import Authenticator

KINDS = Bridges.__struct_fields__
"""Each is a module here with a `start(host)`, imported only by a process that hosts it.

It may also have `async check(config) -> str` for `doctor`, and `guide(agent) -> Guide` for `init --bridge`.
"""
DEFAULT_ADDRESS = "127.0.0.1:8080"

_LEASE_SECS = 2
_MAX_URL_BYTES = 64 << 10
"""Room for the longest path of a file, percent-encoded."""


@dataclass(kw_only=True)
class Host:
    """What the bridges in one process share."""

    client: Client
    driver: Driver
    config: Config
    agent: str | None
    """The name of the agent whose folder the process was given."""
    data: Path | None
    address: tuple[str, int]
    authenticate: "Authenticator | None" = None
    authorize_trigger: "Authenticator | None" = None
    token_file: Path | None = None
    """Where the HTTP API keeps the token that it made, if it uses one."""
    url: str | None = None
    """Where the listener is, once it is up. There is none unless a bridge added a route."""
    console_link: Callable[[str], str] | None = None
    """From a URL of the listener to a link that opens the web console, if that is served."""
    troubles: dict[str, str] = field(default_factory=dict)
    """Why a bridge cannot hear its platform at the moment, by the bridge's name."""
    troubles_beside: Callable[[], dict[str, str]] = dict
    """Those of the actors in this process."""

    def health(self) -> Health:
        return Health.of(self.troubles | self.driver.troubles() | self.troubles_beside())

    @cached_property
    def app(self) -> "web.Application":
        """Add routes while starting. A body may have 1 MiB, unless its handler clones the request with more."""
        from aiohttp import web

        return web.Application()


Start = Callable[[Host], AbstractAsyncContextManager[object]]


class Guide(NamedTuple):
    manifest: str
    """What the platform takes to make the app, if it takes anything."""
    steps: tuple[str, ...]


def module_of(kind: str) -> ModuleType:
    if kind not in KINDS:
        raise UsageError(f"There is no bridge {kind!r}. The bridges are: {', '.join(KINDS)}.")
    return import_module(f"headrace.bridges.{kind}")


def parse_address(text: str) -> tuple[str, int]:
    """`HOST:PORT`, or a port alone for loopback."""
    host, _, port = text.strip().rpartition(":")
    if not (port.isdecimal() and len(port) < 6 and int(port) < 1 << 16) or "/" in host:
        raise UsageError(f"{text!r} is not an address to listen on. Write HOST:PORT, as in {DEFAULT_ADDRESS}.")
    return host.strip("[]") or "127.0.0.1", int(port)


@asynccontextmanager
async def serve(
    client: Client,
    bridges: Iterable[str | Start],
    config: Config | None = None,
    *,
    http: str | None = None,
    agent: str | None = None,
    data: Path | None = None,
    authenticate: "Authenticator | None" = None,
    authorize_trigger: "Authenticator | None" = None,
    drain_secs: float = 3,
    any_port: bool = False,
) -> AsyncIterator[Host]:
    """Run bridges for the length of the block. Each is a kind, or a `start` of your own.

    With `any_port`, a free port takes the place of one that is in use, unless a webhook is expected there.
    """
    address = parse_address(http or DEFAULT_ADDRESS)
    starts: dict[object, Start] = {each: module_of(each).start if isinstance(each, str) else each for each in bridges}
    driver = Driver(client.deployment.bus, _LEASE_SECS)
    host = Host(client=client, driver=driver, config=config or Config(), agent=agent, data=data, address=address)
    host.authenticate, host.authorize_trigger = authenticate, authorize_trigger
    async with AsyncExitStack() as stack:
        try:
            for kind, start in starts.items():
                routes = len(host.app.router.routes())
                await stack.enter_async_context(start(host))
                any_port &= kind == "http" or len(host.app.router.routes()) == routes
            if starts:
                if host.app.router.routes():
                    host.url = await stack.enter_async_context(
                        listening(host.app, address, "--http", drain_secs, any_port)
                    )
                await driver.start()
            yield host
        finally:
            await driver.drain(drain_secs)


def _is_our_fault(record: logging.LogRecord) -> bool:
    from aiohttp.http import HttpProcessingError

    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


@asynccontextmanager
async def listening(
    app: "web.Application", address: tuple[str, int], option: str, drain_secs: float = 0, any_port: bool = False
) -> AsyncIterator[str]:
    """Gives the URL. `option` is the one that named the address."""
    from aiohttp import web

    # No access log, and no word of a malformed request: a path, a query or a header can hold a secret.
    (log := logging.getLogger("headrace.listener")).addFilter(_is_our_fault)
    runner = web.AppRunner(
        app, access_log=None, logger=log, max_line_size=_MAX_URL_BYTES, shutdown_timeout=max(drain_secs, 0.1)
    )
    await runner.setup()
    try:
        try:
            try:
                await web.TCPSite(runner, *address).start()
            except OSError:
                if not any_port:
                    raise
                await web.TCPSite(runner, address[0], 0).start()
        except (OSError, UnicodeError) as error:
            where = ":".join(map(str, address))
            raise SetupError(f"Cannot listen on {where}: {error}. Choose another address with {option}.") from None
        name, port, *_ = runner.addresses[0]
        yield f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"
    finally:
        await runner.cleanup()
