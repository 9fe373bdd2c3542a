"""One worker's connections: one for each run and server, made on demand and made again when lost."""

import asyncio
import logging
from importlib import import_module
from typing import TYPE_CHECKING

from headrace import ids
from headrace.actors.mcp.endpoint import Endpoint, ServerError
from headrace.messages.base import encode
from headrace.messages.entries import CallTool, Returned
from headrace.messages.mcp import McpTool
from headrace.run.mcp import digest

if TYPE_CHECKING:
    from headrace.actors.mcp.session import Session

log = logging.getLogger("headrace")

MAX_IDLE_SESSIONS = 32


class Sessions:
    def __init__(self) -> None:
        self._open: dict[tuple[str, str], Session] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def perform(self, run: str, order: CallTool, endpoint: Endpoint, home: str | None = None) -> Returned:
        assert order.mcp
        try:
            if order.mcp.tool is not None:
                text, is_error = await (await self._session(run, endpoint)).call(order.mcp.tool, order.arguments)
                return Returned(order.call, text, is_error, home=home)
            tools = await self.tools(run, endpoint)
        except ServerError as error:
            log.warning("Run %s: %s", run, error)
            return Returned(order.call, str(error), True, home=home)
        changed = None if digest(tools) == order.mcp.known else tools
        return Returned(order.call, f"Tools on offer: {len(tools)}.", home=home, tools=changed)

    async def tools(self, run: str, endpoint: Endpoint) -> tuple[McpTool, ...]:
        session = await self._session(run, endpoint)
        if session.connected:
            try:
                return await session.tools()
            except ServerError:  # The server may have been restarted since.
                session = await self._session(run, endpoint)
        return await session.tools()

    async def aclose(self) -> None:
        for session in self._open.values():
            session.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _session(self, run: str, endpoint: Endpoint) -> "Session":
        # The import takes a second, in which the actors of this process would lose their leases.
        module = await asyncio.to_thread(import_module, "headrace.actors.mcp.session")
        key = run, ids.digest(encode((endpoint.name, endpoint.server, endpoint.sandbox)))
        self._open = {key: each for key, each in self._open.items() if not each.closed}
        if not (session := self._open.pop(key, None)):
            for spare in [each for each in self._open.values() if not each.busy][:-MAX_IDLE_SESSIONS]:
                spare.close()
            session = module.Session(endpoint)
            self._tasks.add(session.task)
            session.task.add_done_callback(self._tasks.discard)
        self._open[key] = session
        return session
