"""Making a folder's hash tree again and again, reading only what has changed.

A file counts as unchanged while its inode, size, mode, mtime and ctime are. No command can set a ctime, so an edit
that keeps the size and the mtime is still seen.
"""

import errno
import os
import stat
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

from blake3 import blake3

from headrace.sandbox_agents.tree.nodes import File, Folder, Link, Node, Unread, folder
from headrace.sandbox_agents.tree.opening import open_file, open_folder

MAX_ENTRIES = 1_000_000
MAX_DEPTH = 128

Choose = Callable[[bytes, list[bytes]], Iterable[bytes]]
"""From a folder's path and the names in it to those that the tree is to have."""

Stamp = tuple[int, int, int, int, int]
Stamps = dict[bytes, tuple[list[bytes], list[Stamp | None]]]
"""For each folder, its names and their stamps."""
ReadLeaf = Callable[[int, bytes, bytes, Stamp], Node | None]
"""From an open folder, its path, and the name and stamp of something in it that is no folder."""
stamp_of: Callable[[os.stat_result], Stamp] = attrgetter("st_mode", "st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")
_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.EINVAL)
_CHUNK_BYTES = 1 << 18
_RENAME_NS = 10**8
"""Between writing a file and renaming it into place."""


class TooLargeError(Exception):
    pass


@dataclass(slots=True)
class _Seen:
    """A folder at the last scan. A stamp is None where it cannot be trusted."""

    stamp: Stamp | None = None
    names: list[bytes] = field(default_factory=list)
    left_out: tuple[bytes, ...] = ()
    stamps: list[Stamp | None] = field(default_factory=list)
    below: "dict[bytes, tuple[int, _Seen]]" = field(default_factory=dict)
    """Its folders, each with its place in `names`."""
    node: Folder = field(default_factory=lambda: _NOTHING)


_NOTHING: Folder = folder(-1, {})


class Tree:
    """Scans block, and go one at a time. What has not changed is the same object in one scan and the next."""

    def __init__(self, root: str, choose: Choose = lambda _, names: names, leaf: ReadLeaf | None = None) -> None:
        self.root = root
        self.entries = 0
        """How many the last scan found."""
        self.stamps: Stamps = {}
        """Those of the last scan, for `written`."""
        self._choose = choose
        self._leaf = leaf or read_leaf
        self._top = _Seen()
        self._lock = threading.Lock()
        self._list_all = False
        self._began_ns = 0

    def choose(self, choose: Choose) -> None:
        with self._lock:
            self._choose, self._list_all = choose, True

    def scan(self) -> Folder:
        with self._lock, open_folder(self.root) as fd:
            self.entries, self.stamps, self._began_ns = 0, {}, time.time_ns()
            node = self._folder(fd, b"", stamp_of(os.fstat(fd)), self._top, 0)
            self._list_all = False
            return node

    def _folder(self, fd: int, path: bytes, stamp: Stamp, seen: _Seen, depth: int) -> Folder:
        if depth > MAX_DEPTH:
            raise TooLargeError(f"its folders are nested more than {MAX_DEPTH} deep")
        names, left_out = seen.names, seen.left_out
        listed = stamp != seen.stamp or self._list_all
        if listed:
            found = sorted(map(os.fsencode, os.listdir(fd)))
            names = sorted(self._choose(path, found))
            left_out = tuple(sorted(set(found).difference(names)))
        self.entries += len(names)
        if self.entries > MAX_ENTRIES:
            raise TooLargeError(f"it has more than {MAX_ENTRIES:,} files and folders")

        stamps, old = _stamps(fd, names), seen.node
        below = seen.below
        changed: dict[bytes, Node | None] = {}
        trusted = stamps
        if names != seen.names or stamps != seen.stamps:
            below, changed = self._compare(fd, path, names, stamps, seen)
            trusted = list(map(self._trusted, stamps))
        else:
            stamps = trusted = seen.stamps
        self.stamps[path] = names, stamps
        for name, (place, inner) in below.items():
            node = self._enter(fd, path, name, stamps[place], inner, depth)
            if node is not old.entries.get(name):
                changed[name] = node

        mode = stat.S_IMODE(stamp[0])
        if (mode, left_out) != (old.mode, old.left_out) or any(old.entries.get(k) != v for k, v in changed.items()):
            seen.node = folder(mode, {k: v for k, v in {**old.entries, **changed}.items() if v}, left_out)
        seen.names, seen.left_out, seen.stamps, seen.below = names, left_out, trusted, below
        if listed:
            seen.stamp = self._trusted(stamp)
        return seen.node

    def _compare(
        self, fd: int, path: bytes, names: list[bytes], stamps: list[Stamp | None], seen: _Seen
    ) -> tuple[dict[bytes, tuple[int, _Seen]], dict[bytes, Node | None]]:
        """The folders among these names, and the other entries that may have changed."""
        before = dict(zip(seen.names, seen.stamps, strict=True))
        below: dict[bytes, tuple[int, _Seen]] = {}
        changed: dict[bytes, Node | None] = dict.fromkeys(before.keys() - names)
        for place, (name, stamp) in enumerate(zip(names, stamps, strict=True)):
            if stamp and stat.S_ISDIR(stamp[0]):
                below[name] = place, seen.below[name][1] if name in seen.below else _Seen()
            elif stamp is None or stamp != before.get(name):
                changed[name] = stamp and self._leaf(fd, path, name, stamp)
        return below, changed

    def _enter(self, fd: int, path: bytes, name: bytes, stamp: Stamp | None, seen: _Seen, depth: int) -> Node | None:
        assert stamp
        try:
            with open_folder(name, fd) as inner:
                return self._folder(inner, path + b"/" + name if path else name, stamp, seen, depth + 1)
        except OSError as error:
            return _unread(error, stamp)

    def _trusted(self, stamp: Stamp | None) -> Stamp | None:
        return stamp if stamp and is_settled(stamp, self._began_ns) else None


def is_settled(stamp: Stamp, at_ns: int) -> bool:
    """What changed within a tick of the file system's clock could change again and keep its times."""
    return stamp[1] < at_ns - (20 * 10**6 if stamp[1] % 10**9 else 2 * 10**9)


def written(before: Stamps, after: Stamps) -> Iterator[bytes]:
    """The files of both scans that were written between them, whatever they hold now."""
    for path, (names, stamps) in after.items():
        if (earlier := before.get(path)) and earlier[1] is not stamps:
            was = dict(zip(*earlier, strict=True))
            for name, stamp in zip(names, stamps, strict=True):
                if stamp and not stat.S_ISDIR(stamp[0]) and was.get(name, stamp) != stamp:
                    yield path + b"/" + name if path else name


def backdated(stamps: Stamps, path: bytes) -> bool:
    """Whether a file of that scan came to its place with an earlier mtime, as by `mv` or `cp -p`."""
    above, _, name = path.rpartition(b"/")
    names, found = stamps[above]
    stamp = found[bisect_left(names, name)]
    return stamp is not None and stat.S_ISREG(stamp[0]) and stamp[2] < stamp[1] - _RENAME_NS


def _stamps(fd: int, names: list[bytes]) -> list[Stamp | None]:
    try:
        return list(map(stamp_of, map(partial(os.lstat, dir_fd=fd), names)))
    except FileNotFoundError:
        return [None] if len(names) == 1 else [stamp for name in names for stamp in _stamps(fd, [name])]


def read_leaf(fd: int, _folder: bytes, name: bytes, stamp: Stamp) -> Node | None:
    try:
        if stat.S_ISLNK(stamp[0]):
            return Link(os.readlink(name, dir_fd=fd))
        if not stat.S_ISREG(stamp[0]):
            return Unread("it is a socket, a pipe or a device")
        hasher, size = blake3(), 0
        with open_file(name, fd) as file:
            # A file that grows as fast as it is read must not keep the scan for ever.
            while size < stamp[3] and (chunk := file.read(min(_CHUNK_BYTES, stamp[3] - size))):
                hasher.update(chunk)
                size += len(chunk)
        return File(stat.S_IMODE(stamp[0]), size, hasher.digest())
    except OSError as error:
        return _unread(error, stamp)


def _unread(error: OSError, stamp: Stamp) -> Unread | None:
    """None for what went away under the scan. Its stamp has changed with that, so the next scan looks again."""
    if error.errno in _REPLACED:
        return None
    if isinstance(error, PermissionError):
        return Unread("it cannot be read", stamp[1])
    raise error
