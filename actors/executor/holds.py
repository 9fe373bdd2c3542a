"""Keeping a run's files from being deleted while a call uses them, among all the processes of a data folder."""

import asyncio
import fcntl
import os
import struct
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from zlib import crc32

from headrace.actors.executor.claims import opened
from headrace.actors.executor.folders import Folders

_RETRY_SECS = 0.02


@asynccontextmanager
async def in_use(folders: Folders, run: str) -> AsyncIterator[None]:
    with _lock_file(folders) as fd:
        while not _lock(fd, run, fcntl.F_RDLCK):
            await asyncio.sleep(_RETRY_SECS)
        yield


@contextmanager
def if_unused(folders: Folders, run: str) -> Iterator[bool]:
    """If true, no call on the run's files begins until the block ends."""
    with _lock_file(folders) as fd:
        yield _lock(fd, run, fcntl.F_WRLCK)


def _lock_file(folders: Folders) -> AbstractContextManager[int]:
    return opened(folders.data / "executor" / "holds", os.O_RDWR | os.O_CREAT)


def _lock(fd: int, run: str, kind: int) -> bool:
    """Each run has a byte of one empty file, so there is no lock file to remove."""
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack("hhqqi", kind, os.SEEK_SET, crc32(run.encode()), 1, 0))
    except BlockingIOError:
        return False
    return True
