"""The executor's end of the sandbox process, which is started again whenever it has died."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import count
from pathlib import Path

from headrace.errors import SetupError
from headrace.sandbox_agents import wire
from headrace.sandbox_agents.toolchains import VARIABLES

_EXIT_SECS = 3


class SandboxLostError(Exception):
    """The sandbox process died during the call, and the call's processes with it."""


def python_command(module: str, call: str, *needs: str) -> list[str]:
    """Isolated, so that no file in a workspace can be imported, and told where its packages are."""
    specs = map(find_spec, ("headrace", "trio", "msgspec", *needs))
    folders = sorted({str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin})
    return [sys.executable, "-I", "-c", f"import sys; sys.path += {folders!r}; import {module}; {module}.{call}"]


class Link:
    def __init__(self, command: Sequence[str] | None = None) -> None:
        self._command = command or python_command("headrace.sandbox_agents.service", "main()")
        self._ids = count()
        self._process = _Process(self._command)

    @property
    def pid(self) -> int:
        return self._process.child.pid

    async def host(self) -> wire.Host:
        """Waits until the process has tried the sandbox."""
        return await self._process.host()

    async def perform(
        self,
        run: str,
        spec: wire.Spec,
        action: wire.Action | wire.Close,
        timeout_secs: float,
        show: Callable[[str], None],
    ) -> wire.Done | wire.Refused:
        if self._process.lost:
            self._process = _Process(self._command)
        return await self._process.perform(wire.Request(next(self._ids), run, spec, action, timeout_secs), show)

    async def close(self) -> None:
        """Returns when every command has ended."""
        await self._process.close()


class _Process:
    def __init__(self, command: Sequence[str]) -> None:
        self.lost = False
        self._socket, theirs = socket.socketpair()
        with theirs:
            self.child = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                env={name: os.environ[name] for name in VARIABLES if name in os.environ},
                start_new_session=True,
            )
        self._host: wire.Host | None = None
        self._settled = asyncio.Event()
        self._calls: dict[int, tuple[asyncio.Future[wire.Done | wire.Refused], Callable[[str], None]]] = {}
        self._reader = asyncio.create_task(self._read())

    async def host(self) -> wire.Host:
        await self._settled.wait()
        if self._host is None:
            raise SetupError("The sandbox process ended as it started. Its error is in the executor's log.")
        return self._host

    async def perform(self, request: wire.Request, show: Callable[[str], None]) -> wire.Done | wire.Refused:
        await self.host()
        if self.lost:
            raise SandboxLostError
        answer: asyncio.Future[wire.Done | wire.Refused] = asyncio.get_running_loop().create_future()
        self._calls[request.id] = answer, show
        try:
            self._send(request)
            return await answer
        except asyncio.CancelledError:
            self._send(wire.Cancel(request.id))
            raise
        finally:
            del self._calls[request.id]

    async def close(self) -> None:
        if not self._calls and self._host is None:
            self.child.terminate()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        await asyncio.wait([self._reader], timeout=_EXIT_SECS)
        self.child.kill()
        await self._reader

    def _send(self, message: wire.Message) -> None:
        if not self._writer.is_closing():
            self._writer.write(wire.frame(message))

    async def _read(self) -> None:
        reader, self._writer = await asyncio.open_unix_connection(sock=self._socket)
        frames = wire.Frames(wire.TO_EXECUTOR)
        try:
            with suppress(ConnectionError):
                while data := await reader.read(wire.CHUNK_BYTES):
                    for message in frames.feed(data):
                        self._take(message)
        finally:
            self.lost = True
            self._settled.set()
            self._writer.close()
            self.child.kill()
            for answer, _ in self._calls.values():
                if not answer.done():
                    answer.set_exception(SandboxLostError())
        await asyncio.to_thread(self.child.wait)

    def _take(self, message: wire.Host | wire.Output | wire.Ended) -> None:
        if isinstance(message, wire.Host):
            self._host = message
            self._settled.set()
        elif message.id in self._calls:
            answer, show = self._calls[message.id]
            if isinstance(message, wire.Output):
                show(message.text)
            elif not answer.done():
                answer.set_result(message.answer)
