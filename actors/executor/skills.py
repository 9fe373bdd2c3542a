"""The files bundled with skills: one read-only copy of each version, which `~/skills` in a run links to."""

import asyncio
import fcntl
import os
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from headrace import ids
from headrace.actors.executor.claims import opened
from headrace.actors.executor.folders import Folders, unpack
from headrace.locks import KeyedLock
from headrace.store.blobs import Blobs

_LINK = "skills"


class SkillFiles:
    def __init__(self, folders: Folders, blobs: Blobs, space: str) -> None:
        self._folders = folders
        self._blobs = blobs
        self._space = space
        self._fetching = KeyedLock()

    def folder(self, archive: str) -> Path:
        """The name comes from a revision, so it is hashed before it goes into a path."""
        return self._folders.data / "skills" / ids.key(archive)

    async def offer(self, run: str, archive: str) -> None:
        folder = self.folder(archive)
        async with self._fetching(archive):
            if not folder.exists():
                await asyncio.to_thread(_unpack, await self._blobs.get(self._space, archive), folder)
        # A command may have made its home unwritable, and another must be able to mend that.
        with suppress(OSError):
            _link(self._folders.private(run) / "home", str(folder))


def _unpack(archive: bytes, folder: Path) -> None:
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    with opened(folder.parent) as lock:  # The executors of several pools can share a data folder.
        fcntl.flock(lock, fcntl.LOCK_EX)
        unpack(archive, folder)


def _link(home: Path, target: str) -> None:
    """Commands can write in `home`. So only its own entries are touched, by calls that follow no link."""
    with opened(home, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW) as fd:
        with suppress(OSError):
            if os.readlink(_LINK, dir_fd=fd) == target:
                return
            os.unlink(_LINK, dir_fd=fd)
        with suppress(FileNotFoundError):
            os.rename(_LINK, f"{_LINK}.{token_hex(4)}", src_dir_fd=fd, dst_dir_fd=fd)
        os.symlink(target, _LINK, dir_fd=fd)
