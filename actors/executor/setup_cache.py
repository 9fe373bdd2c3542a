"""What setups have made, under a hash of all that went into each. The executors of a data folder share it."""

import asyncio
import fcntl
import os
import stat
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from headrace import ids
from headrace.actors.executor.claims import opened
from headrace.actors.executor.scratch import remove_if_free
from headrace.bus.embedded.locks import try_lock
from headrace.errors import SetupError
from headrace.messages.base import encode
from headrace.snapshots.restoring import remove

MAX_ENTRIES = 16
MAX_UNUSED_SECS = 30 * 24 * 3600
MAX_INPUT_BYTES = 64 << 20
_WAIT_SECS = 0.05

Inputs = Mapping[str, tuple[bytes, bool]]
"""Each file's content, and whether it can be run."""


@dataclass(frozen=True, slots=True)
class Entry:
    folder: Path

    @property
    def workspace(self) -> Path:
        return self.folder / "build/workspace"

    @property
    def private(self) -> Path:
        return self.folder / "build/private"

    @property
    def is_built(self) -> bool:
        return (self.folder / "built").exists()

    def begin(self, inputs: Inputs) -> None:
        remove(self.folder / "build")
        for folder in (self.workspace, *(self.private / name for name in ("home", "tmp", "shm"))):
            folder.mkdir(parents=True)
        for name, (content, is_program) in inputs.items():
            (path := self.workspace / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o755 if is_program else 0o644)

    def finish(self) -> None:
        remove(self.private / "tmp")
        os.sync()  # After a power cut, the mark must not stand for files that were lost.
        (self.folder / "built").touch()


class SetupCache:
    def __init__(self, data: Path) -> None:
        self._folder = data / "setups"

    @asynccontextmanager
    async def entry(self, recipe: object, inputs: Inputs) -> AsyncIterator[Entry]:
        """One that is built is shared. One that is not is the caller's alone."""
        files = {name: (ids.digest(content), is_program) for name, (content, is_program) in sorted(inputs.items())}
        entry = Entry(self._folder / ids.digest(encode((recipe, files, os.environ.get("PATH"))))[:32])
        while True:
            with ExitStack() as held:
                if self._hold(entry, held):
                    os.utime(entry.folder)
                    await asyncio.to_thread(self.evict)
                    yield entry
                    return
            await asyncio.sleep(_WAIT_SECS)

    def _hold(self, entry: Entry, held: ExitStack) -> bool:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        entry.folder.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            fd, was_built = held.enter_context(opened(entry.folder)), entry.is_built
            if try_lock(fd, fcntl.LOCK_SH if was_built else fcntl.LOCK_EX):
                return os.path.samestat(os.fstat(fd), entry.folder.stat()) and (entry.is_built or not was_built)
        return False

    def evict(self) -> None:
        with suppress(FileNotFoundError):
            for place, folder in enumerate(sorted(self._folder.iterdir(), key=os.path.getmtime, reverse=True)):
                if place >= MAX_ENTRIES or folder.stat().st_mtime < time.time() - MAX_UNUSED_SECS:
                    remove_if_free(folder, first="built")


def read_inputs(workspace: Path, names: Iterable[str]) -> Inputs:
    """Those that exist. No link is followed, since this reads a run's files from outside its sandbox."""
    inputs, room = {}, MAX_INPUT_BYTES
    for name in names:
        try:
            with ExitStack() as stack:
                fd = stack.enter_context(opened(workspace))
                for part in Path(name).parts:
                    fd = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=fd)
                    stack.callback(os.close, fd)
                if not stat.S_ISREG(mode := os.fstat(fd).st_mode):
                    raise OSError
                content = stack.enter_context(open(fd, "rb", closefd=False)).read(room + 1)
        except FileNotFoundError:
            continue
        except OSError:
            raise SetupError(f"{name}, of the `setup_files`, is not a plain file that can be read.") from None
        if (room := room - len(content)) < 0:
            raise SetupError(f"The `setup_files` are over the limit of {MAX_INPUT_BYTES >> 20} MiB.")
        inputs[name] = content, bool(mode & 0o100)
    return inputs
