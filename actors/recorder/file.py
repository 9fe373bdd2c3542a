"""The DuckDB file as its owner sees it: a lock, and a process that is started when needed and let go when idle."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec

from headrace.bus.embedded.locks import try_lock
from headrace.errors import SetupError
from headrace.store.records import wire

_CHECKPOINT_SECS = 5


class FileLostError(SetupError):
    """The DuckDB process ended. What it had committed stands, unless it found the file damaged."""


class RecordsFile:
    def __init__(self, data: Path, root: str) -> None:
        self.path = data / "records" / f"{root}.duckdb"
        self._lock: int | None = None
        self._process: _Process | None = None
        self._starting = asyncio.Lock()

    @property
    def pid(self) -> int | None:
        return self._process.child.pid if self._process and not self._process.lost else None

    def try_own(self) -> bool:
        """Take the file, unless another process has it."""
        try:
            self.path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = os.open(self.path.parent.parent / f"records-{self.path.stem}.lock", os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise SetupError(
                f"The data folder {self.path.parent.parent} cannot be used: {error.strerror}. Name another with --data."
            ) from None
        if try_lock(lock):
            self._lock = lock
        else:
            os.close(lock)
        return self._lock is not None

    async def perform(self, operation: wire.Operation, *, start: bool = False) -> bytes:
        """Only the first operation of a series may `start` a process, since a new one may have a new file."""
        async with self._starting:
            if start and not self.pid:
                self._process = _Process(await self._spawn(), self._lost)
        if self._process is None:
            raise self._lost("")
        return await self._process.perform(operation)

    async def kill(self) -> None:
        if self._process:
            await self._process.kill()

    async def rest(self) -> None:
        """Give DuckDB's memory back."""
        if self.pid:
            with suppress(FileLostError, TimeoutError):
                async with asyncio.timeout(_CHECKPOINT_SECS):
                    await self.perform(wire.Checkpoint())
        await self.kill()

    async def close(self) -> None:
        try:
            await self.rest()
        finally:
            if self._lock is not None:
                os.close(self._lock)
                self._lock = None

    async def _spawn(self) -> Process:
        """It shares the lock, so nobody opens the file before it is gone. It gets no variable that holds a secret."""
        assert self._lock is not None
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "headrace.store.records.service", str(self.path.absolute())),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env={name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_LIBRARY_PATH"))},
            pass_fds=[self._lock],
            start_new_session=True,
        )

    def _lost(self, last_words: str) -> FileLostError:
        return FileLostError(
            f"The records in {self.path} cannot be used: {last_words or 'the DuckDB process was killed'}. "
            "Check that the disk and memory have room, and that no other program has the file open."
        )


class _Process:
    def __init__(self, child: Process, explain: Callable[[str], FileLostError]) -> None:
        self.child = child
        self._explain = explain
        self._ids = count()
        self._waiting: dict[int, asyncio.Future[wire.Response]] = {}
        self._reading = asyncio.create_task(self._read())

    @property
    def lost(self) -> bool:
        return self._reading.done()

    async def perform(self, operation: wire.Operation) -> bytes:
        assert self.child.stdin
        request = wire.Request(next(self._ids), operation)
        answered = self._waiting[request.id] = asyncio.get_running_loop().create_future()
        try:
            if not self.child.stdin.is_closing():
                self.child.stdin.write(wire.frame(request))
            await asyncio.wait([answered, self._reading], return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._waiting[request.id]
        if not answered.done():
            raise self._explain(self._reading.result())
        response: wire.Response = answered.result()
        if response.refusal:
            raise response.refusal.exception()
        return response.answer

    async def kill(self) -> None:
        with suppress(ProcessLookupError):
            self.child.kill()
        await asyncio.shield(self._reading)

    async def _read(self) -> str:
        """Until the process ends. Returns its last words."""
        assert self.child.stdin and self.child.stdout and self.child.stderr
        words = asyncio.create_task(self.child.stderr.read())
        with suppress(asyncio.IncompleteReadError):
            while True:
                size = int.from_bytes(await self.child.stdout.readexactly(wire.PREFIX_BYTES))
                response = msgspec.msgpack.decode(await self.child.stdout.readexactly(size), type=wire.Response)
                if answered := self._waiting.get(response.id):
                    answered.set_result(response)
        self.child.stdin.close()
        await self.child.wait()
        return (await words).decode(errors="replace").strip().rpartition("\n")[2].rstrip(".")
