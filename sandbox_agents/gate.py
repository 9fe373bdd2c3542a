"""The way from a cell to the proxy: each connection to one loopback port is joined to the proxy's socket.

A cell with a network of its own hands over the listener. Without one, the broker hands over each connection.
"""

import os
import socket
from contextlib import suppress

import trio

from headrace.sandbox_agents.wire import CHUNK_BYTES, REFUSAL_HEADER, Proxy

MAX_CONNECTIONS = 256
_MAX_REFUSALS = 8
_BROKEN = (OSError, trio.BrokenResourceError, trio.ClosedResourceError)


class Gate:
    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy
        self._ours, self.theirs = socket.socketpair()
        self._room = trio.Semaphore(MAX_CONNECTIONS)
        self._refusals: dict[str, None] = {}

    def refusals(self) -> list[str]:
        """Since the last time. Most programs show only the status of a refused tunnel."""
        found, self._refusals = list(self._refusals), {}
        return found

    async def serve(self) -> None:
        with self._ours:
            async with trio.open_nursery() as nursery:
                while True:
                    await self._room.acquire()
                    await trio.lowlevel.wait_readable(self._ours)
                    if not (fds := socket.recv_fds(self._ours, 1, 1)[1]):
                        return
                    given = trio.socket.socket(fileno=fds[0])
                    is_listener = given.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                    nursery.start_soon(self._accept if is_listener else self._join, given)

    async def _accept(self, listener: trio.socket.SocketType) -> None:
        with listener:
            async with trio.open_nursery() as nursery:
                while True:
                    await self._room.acquire()
                    try:
                        nursery.start_soon(self._join, (await listener.accept())[0])
                    except OSError:
                        self._room.release()
                        await trio.sleep(0.1)

    async def _join(self, client: trio.socket.SocketType) -> None:
        try:
            with client, suppress(OSError), await self._connect() as proxy:
                inner, outer = trio.SocketStream(client), trio.SocketStream(proxy)
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_pass_on, inner, outer)
                    with suppress(*_BROKEN):
                        self._note(first := await outer.receive_some(CHUNK_BYTES))
                        await inner.send_all(first)
                    await _pass_on(outer, inner)
                    nursery.cancel_scope.cancel()
        finally:
            self._room.release()

    async def _connect(self) -> trio.socket.SocketType:
        """By way of the open folder, since the path of a Unix socket must be short."""
        by_vsock, folder = self._proxy.by_vsock, os.open(self._proxy.folder, os.O_PATH)
        line = trio.socket.socket(socket.AF_VSOCK if by_vsock else socket.AF_UNIX)
        try:
            await line.connect(
                (socket.VMADDR_CID_HOST, Proxy.PORT) if by_vsock else f"/proc/self/fd/{folder}/{Proxy.SOCKET}"
            )
        except BaseException:
            line.close()
            raise
        finally:
            os.close(folder)
        return line

    def _note(self, reply: bytes | bytearray) -> None:
        head = reply.partition(b"\r\n\r\n")[0].decode("latin-1")
        refusal = head.partition(f"\r\n{REFUSAL_HEADER}: ")[2].partition("\r\n")[0]
        if refusal and len(self._refusals) < _MAX_REFUSALS:
            self._refusals[refusal] = None


async def _pass_on(source: trio.SocketStream, sink: trio.SocketStream) -> None:
    with suppress(*_BROKEN):
        while data := await source.receive_some(4 * CHUNK_BYTES):
            await sink.send_all(data)
    with suppress(*_BROKEN):
        await sink.send_eof()
