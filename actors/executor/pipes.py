"""Lines to and from a program in the sandbox, over two named pipes."""

import asyncio
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from secrets import token_hex

from headrace.actors.executor.claims import opened
from headrace.sandbox_agents.wire import CHUNK_BYTES


class Pipes:
    def __init__(self, paths: list[str], incoming: int, outgoing: int) -> None:
        self.paths = paths
        """The pipe that the program writes to, and the one that it reads."""
        self._incoming = incoming
        self._outgoing = outgoing
        self._buffer = bytearray()

    async def receive(self, max_bytes: int) -> bytes:
        """The next line. Raises `ValueError` as soon as it is too long."""
        loop = asyncio.get_running_loop()
        while (end := self._buffer.find(b"\n", 0, max_bytes + 1)) < 0:
            if len(self._buffer) > max_bytes:
                raise ValueError(f"a line is over {max_bytes:,} bytes")
            await _ready(self._incoming, loop.add_reader, loop.remove_reader)
            with suppress(BlockingIOError):
                self._buffer += os.read(self._incoming, CHUNK_BYTES)
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        return line

    async def send(self, line: bytes) -> None:
        loop = asyncio.get_running_loop()
        rest = memoryview(line + b"\n")
        while rest:
            await _ready(self._outgoing, loop.add_writer, loop.remove_writer)
            with suppress(BlockingIOError):
                rest = rest[os.write(self._outgoing, rest) :]


@contextmanager
def open_pipes(folder: str) -> Iterator[Pipes]:
    """Commands can write in `folder`, and so could put something else in a pipe's place."""
    names = [f".headrace-{token_hex(8)}" for _ in range(2)]
    with ExitStack() as stack:
        parent = stack.enter_context(opened(Path(folder), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW))
        ends = []
        for name in names:
            os.mkfifo(name, 0o600, dir_fd=parent)
            stack.callback(_remove, name, parent)
            # For reading and writing, so that neither side waits for the other to open it.
            ends.append(os.open(name, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=parent))
            stack.callback(os.close, ends[-1])
            if not stat.S_ISFIFO(os.fstat(ends[-1]).st_mode):
                raise OSError(0, "Its pipe was replaced")
        yield Pipes([f"{folder}/{name}" for name in names], *ends)


def _remove(name: str, parent: int) -> None:
    with suppress(OSError):
        os.unlink(name, dir_fd=parent)


async def _ready(fd: int, watch: Callable[[int, Callable[[], None]], object], stop: Callable[[int], object]) -> None:
    ready = asyncio.Event()
    watch(fd, ready.set)
    try:
        await ready.wait()
    finally:
        stop(fd)
