"""One connection from a sandbox: a tunnel, a plain request, or requests that get a credential."""

import asyncio
import re
import ssl
from collections.abc import Coroutine, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from http import HTTPStatus

import h11

from headrace.actors.executor.proxy.destinations import RefusalError, Resolve, Stream, connect
from headrace.sandbox_agents.wire import CHUNK_BYTES, REFUSAL_HEADER

_HEAD_SECS = 30
_AUTHORITY = rb"(?P<authority>(?P<name>[\w.-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])(?::(?P<port>\d{1,5}))?)"
_TUNNEL = re.compile(_AUTHORITY)
_PLAIN = re.compile(rb"http://" + _AUTHORITY + rb"(?P<path>/.*)?", re.IGNORECASE)
_NOT_PASSED = {b"host", b"upgrade", b"proxy-connection", b"proxy-authorization", b"connection"}
_REFUSAL = REFUSAL_HEADER.encode()

Header = tuple[bytes, bytes]


@dataclass(frozen=True, slots=True, repr=False)
class StandIn:
    """For a host that has credentials."""

    headers: list[Header]
    inner: ssl.SSLContext
    outer: ssl.SSLContext


@dataclass(frozen=True, slots=True)
class Rules:
    hosts: tuple[str, ...]
    stand_ins: Mapping[tuple[str, int], StandIn]
    resolve: Resolve


class _Peer:
    def __init__(self, role: type[h11.CLIENT] | type[h11.SERVER], stream: Stream) -> None:
        self.http = h11.Connection(role)
        self.reader, self.writer = stream

    async def receive(self) -> h11.Event:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(CHUNK_BYTES))
        if not isinstance(event, h11.Event) or isinstance(event, h11.ConnectionClosed):
            raise ConnectionResetError
        return event

    async def send(self, event: h11.Event) -> None:
        self.writer.write(self.http.send(event) or b"")
        await self.writer.drain()


async def serve(
    rules: Rules, room: asyncio.Semaphore, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with closing(writer):
        try:
            try:
                if room.locked():
                    raise RefusalError(
                        503, "The sandbox's proxy has too many connections. Try again, with fewer at once."
                    )
                async with room:
                    await _serve(rules, _Peer(h11.SERVER, (reader, writer)))
            except* RefusalError as refusals:
                refusal = refusals.exceptions[0]
                assert isinstance(refusal, RefusalError)
                writer.write(_reply(refusal))
        except* (OSError, h11.ProtocolError):
            pass


async def _serve(rules: Rules, client: _Peer) -> None:
    async with asyncio.timeout(_HEAD_SECS):
        request = await client.receive()
    assert isinstance(request, h11.Request)
    is_tunnel = request.method == b"CONNECT"
    if not (target := (_TUNNEL if is_tunnel else _PLAIN).fullmatch(request.target)):
        raise RefusalError(400, "The sandbox's proxy takes only CONNECT, and requests for http:// addresses.")
    name, port = _place(target, 443 if is_tunnel else 80)
    stand_in = rules.stand_ins.get((name, port)) if is_tunnel else None
    reader, writer = outer = await connect(name, port, rules.hosts, rules.resolve, stand_in.outer if stand_in else None)
    with closing(writer):
        if not is_tunnel:
            # The next request could be for another host.
            own = [(b"Host", target["authority"]), (b"Connection", b"close")]
            passed = _passed(request, target["path"] or b"/", own)
            await _exchange(client, _Peer(h11.CLIENT, outer), asyncio.sleep(0, passed))
            return
        client.writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
        if stand_in:
            await client.writer.start_tls(stand_in.inner)
            inner = _Peer(h11.SERVER, (client.reader, client.writer))
            await _stand_in(inner, _Peer(h11.CLIENT, outer), name, port, stand_in.headers)
            return
        writer.write(client.http.trailing_data[0])
        await _tunnel((client.reader, client.writer), (reader, writer))


async def _tunnel(inner: Stream, outer: Stream) -> None:
    async def pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while data := await reader.read(4 * CHUNK_BYTES):
            writer.write(data)
            await writer.drain()
        writer.write_eof()

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(pass_on(inner[0], outer[1]))
        tasks.create_task(pass_on(outer[0], inner[1]))


async def _stand_in(client: _Peer, server: _Peer, name: str, port: int, credentials: list[Header]) -> None:
    """The proxy names the host itself: one server may have many, and the credential is for this one."""
    authority = (f"[{name}]" if ":" in name else name) + (f":{port}" if port != 443 else "")

    async def next_request() -> h11.Request:
        request = await client.receive()
        assert isinstance(request, h11.Request)
        if request.method.upper() in (b"TRACE", b"TRACK", b"CONNECT") or not request.target.startswith(b"/"):
            raise RefusalError(403, f"The sandbox's proxy adds a credential for {name}, and this could reveal it.")
        return _passed(request, request.target, [(b"Host", authority.encode()), *credentials])

    while True:
        await _exchange(client, server, next_request())
        for peer in (client, server):
            if (peer.http.our_state, peer.http.their_state) != (h11.DONE, h11.DONE):
                return
            peer.http.start_next_cycle()


async def _exchange(client: _Peer, server: _Peer, request: Coroutine[None, None, h11.Request]) -> None:
    """Both ways at once, since a server may answer early or hang up while it is idle."""

    async def ask() -> None:
        event: h11.Event = await request
        while True:
            with suppress(OSError):
                await server.send(event)
            if isinstance(event, h11.EndOfMessage):
                return
            event = await client.receive()

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(ask())
        while not isinstance(event := await server.receive(), h11.EndOfMessage):
            if isinstance(event, h11.Response | h11.InformationalResponse):
                headers = _without(event.headers.raw_items(), {_REFUSAL})
                event = type(event)(status_code=event.status_code, headers=headers, reason=event.reason)
            await client.send(event)
        await client.send(event)


def _place(target: re.Match[bytes], usual_port: int) -> tuple[str, int]:
    return target["name"].decode().lower().strip("[]").removesuffix("."), int(target["port"] or usual_port)


def _passed(request: h11.Request, target: bytes, own: list[Header]) -> h11.Request:
    dropped = _NOT_PASSED | {name.lower() for name, _ in own}
    if any(name == b"transfer-encoding" for name, _ in request.headers):
        dropped.add(b"content-length")  # With both, a server could read a second request out of the body.
    return h11.Request(
        method=request.method, target=target, headers=own + _without(request.headers.raw_items(), dropped)
    )


def _without(headers: Iterable[Header], names: set[bytes]) -> list[Header]:
    return [(name, value) for name, value in headers if name.lower() not in names]


def _reply(refusal: RefusalError) -> bytes:
    why = " ".join(str(refusal).split())
    status = f"HTTP/1.1 {refusal.status} {HTTPStatus(refusal.status).phrase}"
    head = f"{status}\r\n{REFUSAL_HEADER}: {why}\r\nContent-Length: {len(why) + 1}\r\nConnection: close\r\n\r\n"
    return f"{head}{why}\n".encode("ascii", "replace")
