"""The endpoint of a server over HTTP, which can be made without importing the SDK."""

from typing import Any

from headrace.actors.mcp.endpoint import Endpoint, Secrets
from headrace.messages.mcp import McpServer


def over_http(name: str, server: McpServer) -> Endpoint:
    def transport(secrets: Secrets) -> Any:
        from headrace.actors.mcp.streamable import streams

        return streams(server, secrets)

    return Endpoint(name, server, transport)
