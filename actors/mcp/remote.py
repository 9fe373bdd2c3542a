"""A server over streamable HTTP, with headers or OAuth."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from headrace.actors.mcp.endpoint import Endpoint, Secrets, ServerError
from headrace.messages.mcp import McpServer


def over_http(name: str, server: McpServer) -> Endpoint:
    return Endpoint(name, server, partial(_streams, server))


@asynccontextmanager
async def _streams(server: McpServer, secrets: Secrets) -> AsyncIterator[Any]:
    import httpx2
    from mcp.client.streamable_http import streamable_http_client

    from headrace.actors.mcp.oauth import authorisation

    async def watch(response: httpx2.Response) -> None:
        secrets.add(response.request.headers.get("authorization", "").split()[1:])
        if auth is None and response.status_code in (401, 403) and response.request.method == "POST":
            raise ServerError(f"it answered HTTP {response.status_code}. Check its `headers`")

    url = secrets.expand(server.url)
    headers = {name: secrets.expand(value).strip() for name, value in server.headers.items()}
    auth = None if "authorization" in map(str.lower, headers) else await authorisation(server, secrets)
    async with (
        httpx2.AsyncClient(headers=headers, auth=auth, timeout=None, event_hooks={"response": [watch]}) as client,
        streamable_http_client(url, http_client=client) as streams,
    ):
        yield streams
