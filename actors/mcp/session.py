"""One connection through the SDK. A task of its own holds it, so that its failure reaches only its own calls."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any, TypeVar

from mcp import Client, MCPError, types
from mcp.client.oauth import AuthorizationRequiredError

from headrace.actors.mcp import contents
from headrace.actors.mcp.endpoint import Endpoint, Secrets, ServerError
from headrace.errors import HeadraceError
from headrace.messages.mcp import McpTool

T = TypeVar("T")

MAX_PAGES = 100
_MAX_CAUSE_CHARS = 2000
_GOODBYE_SECS = 2
_IN_DOUBT = "The call may have taken effect, and was not repeated. The next call connects again."

# Their messages quote addresses and replies, which can hold secrets. Each failure is reported from here.
logging.getLogger("mcp").setLevel(logging.CRITICAL)
logging.getLogger("httpx2").setLevel(logging.WARNING)


class Session:
    def __init__(self, endpoint: Endpoint) -> None:
        self.busy = 0
        self._endpoint = endpoint
        self._secrets = Secrets()
        self._loop = asyncio.get_running_loop()
        self._client: asyncio.Future[Client] = self._loop.create_future()
        self._closing = asyncio.Event()
        self._idle: asyncio.TimerHandle | None = None
        self._cause = "its connection was closed"
        self.task = asyncio.create_task(self._hold())

    @property
    def connected(self) -> bool:
        return self._client.done()

    @property
    def closed(self) -> bool:
        return self._closing.is_set()

    def close(self) -> None:
        if not self.closed:
            self._closing.set()
            self._loop.call_later(_GOODBYE_SECS if self.connected else 0, self.task.cancel)

    async def tools(self) -> tuple[McpTool, ...]:
        async def pages(client: Client) -> tuple[McpTool, ...]:
            found, cursor = [], None
            for _ in range(MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                found += page.tools
                if not (cursor := page.next_cursor):
                    return contents.offered(found, self._endpoint.server, self._secrets)
            raise ServerError(f"its list of tools has more than {MAX_PAGES} pages")

        return await self._use(pages, self._endpoint.server.connect_secs, "")

    async def call(self, tool: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """The result's text, and whether it is an error."""

        async def once(client: Client) -> tuple[str, bool]:
            try:
                result = await client.call_tool(tool, arguments)
            except MCPError as error:
                # Over HTTP, the other codes also stand for a session that the server no longer knows.
                own = self._endpoint.server.transport == "stdio" and error.code != types.CONNECTION_CLOSED
                if own or error.code == types.INVALID_PARAMS:
                    return contents.capped(self._secrets.hide(error.message)), True
                raise
            return contents.capped(self._secrets.hide(contents.text_of(result))), result.is_error

        return await self._use(once, self._endpoint.server.timeout_secs, _IN_DOUBT)

    async def _use(self, request: Callable[[Client], Awaitable[T]], secs: float, in_doubt: str) -> T:
        """Whatever goes wrong closes the connection, which also stops a `stdio` server in the midst of a call."""
        self.busy += 1
        if self._idle:
            self._idle.cancel()
        sent = None
        try:
            client = await self._while_open(self._client, self._endpoint.server.connect_secs)
            sent = asyncio.ensure_future(request(client))
            return await self._while_open(sent, secs)
        except Exception as error:
            self.close()
            await asyncio.wait([self.task], timeout=2 * _GOODBYE_SECS)
            cause = self._cause if _only_closed(error) else self._described(error)
            said = f"The MCP server {self._endpoint.name} is not available: {cause.rstrip('. ')}."
            raise ServerError(f"{said} {in_doubt if sent else ''}".rstrip()) from None
        except asyncio.CancelledError:
            self.close()
            raise
        finally:
            if sent:
                sent.cancel()
                sent.add_done_callback(lambda done: done.cancelled() or done.exception())
            self.busy -= 1
            if not (self.busy or self.closed):
                self._idle = self._loop.call_later(self._endpoint.idle_secs, self.close)

    async def _while_open(self, awaited: asyncio.Future[T], secs: float) -> T:
        either: list[asyncio.Future[Any]] = [awaited, self.task]
        await asyncio.wait(either, timeout=secs, return_when=asyncio.FIRST_COMPLETED)
        if awaited.done():
            return awaited.result()
        raise ServerError(self._cause if self.task.done() else f"it did not answer within {secs:g} s")

    async def _hold(self) -> None:
        about = types.Implementation(name="headrace", version=version("headrace"))
        try:
            with suppress(asyncio.CancelledError):
                transport = self._endpoint.transport(self._secrets)
                async with Client(transport, client_info=about, cache=None, validate_tool_results=False) as client:
                    self._client.set_result(client)
                    await self._closing.wait()
        except Exception as error:
            self._cause = self._described(error)
        finally:
            self._closing.set()

    def _described(self, error: BaseException) -> str:
        causes = _leaves(error)
        cause = next((each for each in causes if isinstance(each, HeadraceError)), causes[0])
        if isinstance(cause, AuthorizationRequiredError):
            return f"it wants a login. Run `headrace mcp login {self._endpoint.name}` on this host"
        text = self._secrets.hide(str(cause) or type(cause).__name__)
        return contents.capped(text, _MAX_CAUSE_CHARS)


def _only_closed(error: Exception) -> bool:
    """Then the connection's own task knows why."""
    return isinstance(error, MCPError) and error.message == "Connection closed"


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for each in error.exceptions for leaf in _leaves(each)]
    return [error]
