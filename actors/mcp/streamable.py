"""Streamable HTTP, with headers or OAuth."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client

from headrace.actors.mcp.endpoint import MAX_MESSAGE_BYTES, Secrets, ServerError
from headrace.actors.mcp.oauth import authorisation
from headrace.messages.mcp import McpServer


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        room = MAX_MESSAGE_BYTES
        async for chunk in self._body:
            if (room := room - len(chunk)) < 0:
                raise ServerError(f"a reply is over {MAX_MESSAGE_BYTES:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


@asynccontextmanager
async def streams(server: McpServer, secrets: Secrets) -> AsyncIterator[Any]:
    async def watch(response: httpx2.Response) -> None:
        secrets.add(response.request.headers.get("authorization", "").split()[1:])
        if response.request.method != "POST":
            return
        if auth is None and response.status_code in (401, 403):
            raise ServerError(f"it answered HTTP {response.status_code}. Check its `headers`")
        if isinstance(response.stream, httpx2.AsyncByteStream):
            response.stream = _Bounded(response.stream)

    url = secrets.expand(server.url)
    headers = {name.lower(): secrets.expand(value).strip() for name, value in server.headers.items()}
    headers["accept-encoding"] = "identity"  # So that the limit is on what is held in memory.
    auth = None if "authorization" in headers else await authorisation(server, secrets)
    async with (
        httpx2.AsyncClient(headers=headers, auth=auth, timeout=None, event_hooks={"response": [watch]}) as client,
        streamable_http_client(url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES) as pair,
    ):
        yield pair
