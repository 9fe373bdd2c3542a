"""Opening what lies in a workspace while its commands run. No link is followed, so none leads out of it."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import FileIO

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC


@contextmanager
def open_folder(name: bytes | str, inside: int | None = None) -> Iterator[int]:
    fd = os.open(name, FOLDER, dir_fd=inside)
    try:
        yield fd
    finally:
        os.close(fd)


def open_file(name: bytes, inside: int) -> FileIO:
    fd = os.open(name, _FILE, dir_fd=inside)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.ENXIO, "Not a regular file", name)
    return FileIO(fd)


def open_below(root: str, path: bytes) -> FileIO:
    """`path` is one that a tree of `root` has."""
    *folders, name = path.split(b"/")
    with ExitStack() as opened:
        fd = opened.enter_context(open_folder(root))
        for part in folders:
            fd = opened.enter_context(open_folder(part, fd))
        return open_file(name, fd)
