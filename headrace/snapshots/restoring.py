"""Making a folder equal to a snapshot. Every step goes from an open folder to a name in it, and follows no link."""

import asyncio
import os
import stat
from collections.abc import Mapping
from contextlib import ExitStack, aclosing, suppress
from pathlib import Path
from secrets import token_hex

from blake3 import blake3

from headrace.errors import DamagedError
from headrace.sandbox_agents.tree.nodes import Folder
from headrace.sandbox_agents.tree.opening import open_folder
from headrace.sandbox_agents.tree.scanning import TooLargeError
from headrace.snapshots.caches import Scanner
from headrace.snapshots.comparing import same, walk
from headrace.snapshots.layers import Content, Directory, Item, Missing, Symlink
from headrace.snapshots.reading import Shelf, pieces_by_object, shown

_WRITE = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC
_OPEN_TO_OWNER = 0o700
_READ_BYTES = 1 << 20


async def restore(
    shelf: Shelf, wanted: Mapping[bytes, Item], scanner: Scanner, *, keep_unstored: bool = False
) -> set[bytes]:
    """Touches only what differs in the scanner's folder. Returns the `Missing` paths that were kept.

    Beside a cache that is kept, a file gets the present time: with its old one, the cache would pass for current.
    """
    restorer = _Restorer(scanner.root, wanted, keep_unstored)
    await asyncio.to_thread(lambda: restorer.prepare(_present(scanner)))
    pieces = pieces_by_object(content for _, content in restorer.files)
    async with aclosing(shelf.fetch(pieces)) as objects:
        async for name, data in objects:
            await asyncio.to_thread(restorer.fill, pieces[name], memoryview(data))
    await asyncio.to_thread(restorer.finish)
    return restorer.kept


def _present(scanner: Scanner) -> Folder | None:
    """A folder that cannot be scanned gives way to an empty one."""
    with suppress(TooLargeError, FileNotFoundError, PermissionError):
        if os.access(scanner.root, os.W_OK):
            return scanner.scan()
    remove(Path(scanner.root))
    Path(scanner.root).mkdir()
    return None


class _Restorer:
    def __init__(self, root: str, wanted: Mapping[bytes, Item], keep_unstored: bool) -> None:
        self.files: list[tuple[bytes, Content]] = []
        self.kept: set[bytes] = set()
        self._root = root
        self._wanted = wanted
        self._keep_unstored = keep_unstored
        self._left: dict[int, int] = {}
        """For each file that is begun, how many bytes are to come."""
        self._modes: dict[bytes, int] = {}

    def prepare(self, present: Folder | None) -> None:
        """Remove what differs, and make all but the files that have content."""
        standing = {b""}
        with Parents(self._root) as parents:
            for path, found in walk(None, present):
                if path.rpartition(b"/")[0] not in standing:
                    continue
                item = self._wanted.get(path)
                if isinstance(found, Directory) and isinstance(item, Directory):
                    if found != item or found.mode & _OPEN_TO_OWNER != _OPEN_TO_OWNER:
                        _open_up(*parents.of(path))
                        self._modes[path] = item.mode
                elif not same(found, item) or (isinstance(item, Missing) and not self._keep_unstored):
                    remove_in(*parents.of(path))
                    continue
                elif isinstance(item, Missing):
                    self.kept.add(path)
                standing.add(path)
            for path in sorted(self._wanted.keys() - standing):
                match item := self._wanted[path]:
                    case Directory():
                        inside, name = parents.of(path)
                        os.mkdir(name, _OPEN_TO_OWNER, dir_fd=inside)
                        self._modes[path] = item.mode
                    case Symlink():
                        inside, name = parents.of(path)
                        os.symlink(item.target, name, dir_fd=inside)
                    case Content():
                        self.files.append((path, item))
                        if not item.extents:
                            self._write(parents, len(self.files) - 1, 0, memoryview(b""))
                    case Missing():
                        pass

    def fill(self, pieces: list[tuple[int, int, int, int]], data: memoryview) -> None:
        with Parents(self._root) as parents:
            for number, position, at, size in pieces:
                if at + size > len(data):
                    raise DamagedError(f"The snapshot lacks a part of {shown(self.files[number][0])!r}.")
                self._write(parents, number, position, data[at : at + size])

    def finish(self) -> None:
        """A folder's mode comes last, and after those of the folders in it, since it may shut its owner out."""
        with Parents(self._root) as parents:
            for path, mode in sorted(self._modes.items(), reverse=True):
                inside, name = parents.of(path)
                with open_folder(name, inside) as fd:
                    os.fchmod(fd, mode)

    def _write(self, parents: "Parents", number: int, position: int, data: memoryview) -> None:
        path, content = self.files[number]
        inside, name = parents.of(path)
        new = 0 if number in self._left else os.O_CREAT | os.O_EXCL
        self._left[number] = self._left.get(number, content.size) - len(data)
        with os.fdopen(os.open(name, _WRITE | new, 0o600, dir_fd=inside), "r+b") as file:
            file.seek(position)
            file.write(data)
            if self._left[number]:
                return
            file.seek(0)
            hasher = blake3()
            while block := file.read(min(_READ_BYTES, content.size)):
                hasher.update(block)
            if hasher.digest() != content.digest:
                os.unlink(name, dir_fd=inside)
                raise DamagedError(f"{shown(path)!r} does not have the hash that the snapshot lists for it.")
            os.fchmod(file.fileno(), content.mode & ~(stat.S_ISUID | stat.S_ISGID))
            if content.modified_ns and not self.kept:
                os.utime(file.fileno(), ns=(content.modified_ns, content.modified_ns))


class Parents(ExitStack):
    """Opens the folder that a path lies in. Neighbours follow each other, so the last one stays open."""

    def __init__(self, root: str) -> None:
        super().__init__()
        self._root = root
        self._last: tuple[bytes, int] | None = None

    def of(self, path: bytes) -> tuple[int, bytes]:
        parent, _, name = path.rpartition(b"/")
        if not self._last or self._last[0] != parent:
            self.close()
            fd = self.enter_context(open_folder(self._root))
            for part in parent.split(b"/") if parent else ():
                fd = self.enter_context(open_folder(part, fd))
            self._last = parent, fd
        return self._last[1], name


def remove(path: Path) -> None:
    """Whatever is there, if anything, however deep it is and whatever its modes."""
    with suppress(FileNotFoundError), open_folder(str(path.parent)) as inside:
        remove_in(inside, os.fsencode(path.name))


def remove_in(inside: int, name: bytes) -> None:
    """Folders are moved up to be emptied, so that depth needs neither recursion nor open files."""
    if not _unlinked(inside, name):
        with open_folder(name, inside) as top:
            while names := _names(top):
                for each in (each for each in names if not _unlinked(top, each)):
                    with open_folder(each, top) as fd:
                        for inner in _names(fd):
                            if not _unlinked(fd, inner):
                                os.rename(inner, token_hex(8), src_dir_fd=fd, dst_dir_fd=top)
                    os.rmdir(each, dir_fd=top)
        os.rmdir(name, dir_fd=inside)


def _names(fd: int) -> list[str]:
    return os.listdir(fd)


def _unlinked(inside: int, name: bytes | str) -> bool:
    """False for a folder, which is opened up instead."""
    if stat.S_ISDIR(os.lstat(name, dir_fd=inside).st_mode):
        _open_up(inside, name)
        return False
    os.unlink(name, dir_fd=inside)
    return True


def _open_up(inside: int, name: bytes | str) -> None:
    os.chmod(name, _OPEN_TO_OWNER, dir_fd=inside, follow_symlinks=False)
