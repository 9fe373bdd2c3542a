"""Reaching a deployment's server: the one that is named, or else the embedded one."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from nats.aio.client import Client as Connection

from headrace.bus.connection import connect
from headrace.bus.embedded import EmbeddedServer
from headrace.errors import HeadraceError

log = logging.getLogger("headrace")

_CLOSE_SECS = 2
_REVIVE_SECS = 5


@asynccontextmanager
async def reach(server: str | EmbeddedServer) -> AsyncIterator[Connection]:
    """A connection to a URL, or to an embedded server, which is started again whenever it dies."""
    if isinstance(server, str):
        async with _closing(await connect(server)) as connection:
            yield connection
        return

    async def revive(connection: Connection) -> None:
        try:
            await asyncio.to_thread(server.ensure)
        except HeadraceError as error:
            log.error("%s", error)
            await asyncio.sleep(_REVIVE_SECS)
        if not connection.is_closed:
            connection.set_server_pool([server.url])  # Another program may have taken its port.

    try:
        await asyncio.to_thread(server.ensure)
        async with _closing(await connect(server.url, nkey_seed=server.seed, on_lost=revive)) as connection:
            yield connection
    finally:
        server.release()


@asynccontextmanager
async def _closing(connection: Connection) -> AsyncIterator[Connection]:
    try:
        yield connection
    finally:
        try:
            async with asyncio.timeout(_CLOSE_SECS):
                await connection.close()
        except (OSError, RuntimeError) as error:
            log.debug("The connection did not close cleanly: %r", error)
