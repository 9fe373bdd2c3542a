"""The direct path: one streamed request to a server that speaks OpenAI chat completions."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from ipaddress import ip_address
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from headrace.actors.model.chunks import decode_chunk
from headrace.actors.model.errors import AttemptError
from headrace.actors.model.events import MAX_EVENT_BYTES, EventParser
from headrace.actors.model.reply import Accumulator
from headrace.actors.model.request import Request
from headrace.actors.model.retries import CONNECT_SECS, is_dropped
from headrace.actors.model.target import Target
from headrace.messages.base import encode

_MAX_ERROR_BYTES = 64 << 10
_LINGER_SECS = 0.1
"""How long the end of a response may take after its last event, for the connection to be used again."""


@dataclass(slots=True)
class _Server:
    url: URL
    proxy: str | None
    takes_stream_options: bool = True


class Direct:
    def __init__(self) -> None:
        self._sessions: list[aiohttp.ClientSession] = []
        self._server = lru_cache(256)(_server)

    async def close(self) -> None:
        for session in self._sessions:
            await session.close()

    async def stream(self, target: Target, request: Request, reply: Accumulator) -> None:
        server = self._server(target.url)
        asks_usage = server.takes_stream_options
        try:
            async with await self._post(server, target, _body(target, request, asks_usage)) as response:
                if response.status != 200:
                    said = (await _read(response, _MAX_ERROR_BYTES)).decode(errors="replace")
                    raise AttemptError(said, response.status, response.headers)
                await _receive(response, reply)
        except AttemptError as error:
            if not (asks_usage and error.status in (400, 422) and "stream_options" in error.said):
                raise
            server.takes_stream_options = False
            await self.stream(target, request, reply)
        except (aiohttp.ClientError, OSError) as error:
            if reply.finish_reason:
                return  # Only the counts are lost.
            if isinstance(error, aiohttp.SocketTimeoutError):
                raise AttemptError.silent(target.endpoint.idle_secs) from None
            said = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
            route = ", by way of this host's proxy" if server.proxy else ""
            raise AttemptError((said or type(error).__name__) + route) from None

    async def _post(self, server: _Server, target: Target, body: bytes) -> aiohttp.ClientResponse:
        headers = {"Content-Type": "application/json"}
        if target.key:
            headers["Authorization"] = f"Bearer {target.key}"
        timeout = aiohttp.ClientTimeout(connect=CONNECT_SECS, sock_read=target.endpoint.idle_secs)

        async def post(session: aiohttp.ClientSession) -> aiohttp.ClientResponse:
            return await session.post(
                server.url, data=body, headers=headers, proxy=server.proxy, timeout=timeout, allow_redirects=False
            )

        try:
            return await post(self._pooled)
        except Exception as error:
            if not is_dropped(error):
                raise
        # The server had closed a kept-alive connection, and perhaps every other in the pool.
        return await post(self._fresh)

    @cached_property
    def _pooled(self) -> aiohttp.ClientSession:
        return self._open(aiohttp.TCPConnector(limit=0))

    @cached_property
    def _fresh(self) -> aiohttp.ClientSession:
        return self._open(aiohttp.TCPConnector(limit=0, force_close=True))

    def _open(self, connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
        self._sessions.append(aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()))
        return self._sessions[-1]


def _server(base: str) -> _Server:
    """aiohttp's own `trust_env` would look for the proxy in a thread for each request, and read `.netrc`."""
    parsed = URL(base)
    url = parsed.with_path(f"{parsed.raw_path.rstrip('/')}/chat/completions", encoded=True, keep_query=True)
    local = url.host == "localhost"
    with suppress(ValueError):
        local = ip_address(str(url.host)).is_loopback
    proxies = {} if local or proxy_bypass(f"{url.host}:{url.port}") else getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return _Server(url, f"http://{proxy}" if proxy and "://" not in proxy else proxy)


def _body(target: Target, request: Request, asks_usage: bool) -> bytes:
    usage = b',"stream_options":{"include_usage":true}' if asks_usage else b""
    tools = b',"tools":' if request.tools else b""
    head = b'{"model":%b,"stream":true%b%b%b,"messages":[' % (encode(target.name), usage, tools, request.tools)
    fields = {**request.options, **request.settings}
    return b"".join((head, request.messages, b"]," + encode(fields)[1:] if fields else b"]}"))


async def _receive(response: aiohttp.ClientResponse, reply: Accumulator) -> None:
    content_type = response.headers.get("Content-Type", "")
    if content_type.startswith("text/html"):
        raise AttemptError("it answered with a web page", 404)
    received = await response.content.readany()
    if received.lstrip().startswith(b"{"):
        reply.add(decode_chunk(received + await _read(response, MAX_EVENT_BYTES)))
        return
    parser = EventParser()
    while True:
        # A last event may lack its blank line.
        for data in parser.feed(received or b"\n\n"):
            if data.startswith(b"[DONE]"):
                await _linger(response)
                return
            if data.strip():
                reply.add(decode_chunk(data))
        if not received:
            return
        received = await response.content.readany()


async def _linger(response: aiohttp.ClientResponse) -> None:
    if not response.content.is_eof():
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECS):
                await response.content.wait_eof()


async def _read(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    body = bytearray()
    while len(body) < max_bytes and (received := await response.content.read(max_bytes - len(body))):
        body += received
    return bytes(body)
