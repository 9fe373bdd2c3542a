"""Reading one entry of the user's folder, and keeping a copy of it."""

import os
import stat

import msgspec

from headrace.env_files import is_env_file
from headrace.sandbox_agents.tree.nodes import File, Node
from headrace.sandbox_agents.tree.opening import open_file
from headrace.sandbox_agents.tree.scanning import Stamp
from headrace.snapshots.layers import Content
from headrace.undo.keeping import Keep, State

MAX_FILE_BYTES = 64 << 20
SMALL_BYTES = 1 << 20
MAX_SCAN_BYTES = 1 << 30
"""For the small files of one scan, and again for the others, so that a build folder does not crowd out the source."""

_DIGEST_BYTES = 32


class Copier:
    def __init__(self, keep: Keep) -> None:
        self._keep = keep
        self._room = {True: MAX_SCAN_BYTES, False: MAX_SCAN_BYTES}

    def file(self, inside: int, name: bytes, stamp: Stamp) -> File:
        """For anything but a folder or a link."""
        mode, size = stamp[0], stamp[3]
        fits = size <= min(MAX_FILE_BYTES, self._room[size <= SMALL_BYTES])
        if not (fits and stat.S_ISREG(mode)) or is_env_file(os.fsdecode(name)):
            return by_stamp(stamp)
        try:
            with open_file(name, inside) as file:
                content = file.read(size)
        except PermissionError:
            return by_stamp(stamp)
        self._room[size <= SMALL_BYTES] -= size
        return File(stat.S_IMODE(mode), len(content), self._keep.put(content))


def by_stamp(stamp: Stamp) -> File:
    """A file of which there is no copy is known by its times and its inode."""
    return File(stat.S_IMODE(stamp[0]), stamp[3], msgspec.msgpack.encode(stamp).ljust(_DIGEST_BYTES + 1))


def lacks_copy(state: State | Node) -> bool:
    return isinstance(state, Content | File) and len(state.digest) != _DIGEST_BYTES


def content_of(file: File) -> Content:
    return Content(file.mode, file.size, file.digest, 0, ())
