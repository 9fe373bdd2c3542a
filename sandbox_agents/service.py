"""The sandbox process: takes calls from the executor on standard input, a socket, and ends when the executor does.

It starts no thread, because every cell is forked from it.
"""

import gc
import os
import resource
import signal
import socket
from contextlib import suppress

import trio

from headrace.sandbox_agents.cell_base import Show
from headrace.sandbox_agents.cells import Cells
from headrace.sandbox_agents.toolchains import find_toolchains
from headrace.sandbox_agents.wire import (
    TO_SANDBOX,
    Cancel,
    Close,
    Done,
    Ended,
    Frames,
    Message,
    Output,
    Refused,
    Request,
    frame,
)

_PARENT_SECS = 0.5
_OPEN_FILES = 1 << 16


def main() -> None:
    link = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    prepare()
    trio.run(serve, link)
    os._exit(0)


def prepare() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(_OPEN_FILES, hard), hard))
    # A collection in a forked child would copy every page, and close files by numbers that have new owners.
    gc.freeze()
    os.register_at_fork(after_in_child=gc.disable)


async def serve(link: socket.socket) -> None:
    async with trio.open_nursery() as nursery:
        cells = Cells(nursery, find_toolchains(os.environ))
        service = Service(trio.SocketStream(trio.socket.from_stdlib_socket(link)), cells)
        nursery.start_soon(cells.watch)
        async with trio.open_nursery() as calls:
            calls.start_soon(_outlive_parent, calls.cancel_scope)
            # An executor that stops this early sends SIGTERM, which must not leave the probe's folder behind.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            await service.send(await cells.probe())
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            await service.take_calls(calls)
            calls.cancel_scope.cancel()
        await cells.close()
        nursery.cancel_scope.cancel()


async def _outlive_parent(scope: trio.CancelScope) -> None:
    """The link stays open after the executor's death if a fork of the executor holds it."""
    parent = os.getppid()
    while os.getppid() == parent:
        await trio.sleep(_PARENT_SECS)
    scope.cancel()


class Service:
    def __init__(self, link: trio.abc.Stream, cells: Cells) -> None:
        self._link = link
        self._cells = cells
        self._sending = trio.StrictFIFOLock()
        self._stops: dict[int, trio.CancelScope] = {}

    async def take_calls(self, nursery: trio.Nursery) -> None:
        frames = Frames(TO_SANDBOX)
        with suppress(trio.BrokenResourceError):
            async for data in self._link:
                for message in frames.feed(data):
                    match message:
                        case Request():
                            self._stops[message.id] = trio.CancelScope()
                            nursery.start_soon(self._perform, message)
                        case Cancel():
                            if stop := self._stops.get(message.id):
                                stop.cancel()

    async def send(self, message: Message) -> None:
        """Shielded, because half a message would spoil all that follow."""
        with trio.CancelScope(shield=True), suppress(trio.BrokenResourceError):
            async with self._sending:
                await self._link.send_all(frame(message))

    async def _perform(self, request: Request) -> None:
        async def show(text: str) -> None:
            if text:
                await self.send(Output(request.id, text))

        try:
            await self.send(Ended(request.id, await self._answer(request, show)))
        except* OSError as errors:
            await self.send(Ended(request.id, Refused(f"The sandbox process failed: {errors.exceptions[0]}.")))
        finally:
            del self._stops[request.id]

    async def _answer(self, request: Request, show: Show) -> Done | Refused:
        if isinstance(request.action, Close):
            await self._cells.end(request.run)
            return Done()
        cell, stop = await self._cells.get(request.run, request.spec), self._stops[request.id]
        if isinstance(cell, Refused):
            return cell
        if stop.cancel_called:
            return Done(is_error=True)
        return await cell.perform(request.action, request.timeout_secs, stop, show)
