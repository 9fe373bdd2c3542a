"""Tar archives that a workspace starts from. Anyone may have made one, so each member is checked as it is read."""

import gzip
import io
import os
import shutil
import stat
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, cast

from headrace.sandbox_agents.tree.opening import open_below
from headrace.sandbox_agents.tree.scanning import MAX_DEPTH
from headrace.snapshots.layers import MAX_BYTES, MAX_ENTRIES
from headrace.snapshots.reading import shown
from headrace.snapshots.restoring import Parents

_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 4095
_MAX_HEADER_BYTES = 16 << 10
_MAX_HEADERS_BYTES = MAX_ENTRIES * 2048
_MAX_GLOBAL_HEADERS = 16
_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC

_Member = tuple[bytes, tarfile.TarInfo, tarfile.TarFile]


def of_texts(files: Mapping[str, str]) -> bytes:
    """One that starts with `#!` is executable."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, text in files.items():
            member, content = tarfile.TarInfo(name), text.encode()
            member.size, member.mode = len(content), 0o755 if text.startswith("#!") else 0o644
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def check(packed: bytes) -> None:
    """Raises `TarError` for what `unpack` would refuse."""
    for _ in _members(packed):
        pass


def unpack(packed: bytes, folder: Path) -> None:
    """Add what the folder lacks. Only names, contents and the executable bit are taken, and no link is followed."""
    taken: set[bytes] = set()
    with Parents(str(folder)) as parents:
        for path, member, archive in _members(packed):
            if path.rpartition(b"/")[0] in taken:
                taken.add(path)
                continue
            inside, name = parents.of(path)
            try:
                if member.isdir():
                    os.mkdir(name, 0o755, dir_fd=inside)
                elif member.issym():
                    os.symlink(member.linkname, name, dir_fd=inside)
                else:
                    with (
                        open_below(str(folder), _path(member.linkname))
                        if member.islnk()
                        else cast("IO[bytes]", archive.extractfile(member)) as content,
                        os.fdopen(os.open(name, _NEW, 0o600, dir_fd=inside), "wb") as file,
                    ):
                        shutil.copyfileobj(content, file)
                        os.fchmod(file.fileno(), 0o755 if member.mode & 0o100 else 0o644)
            except FileExistsError:
                if not stat.S_ISDIR(os.lstat(name, dir_fd=inside).st_mode):
                    taken.add(path)


def _members(packed: bytes) -> Iterator[_Member]:
    """A folder comes before what it holds, also where the archive does not list it."""
    source, folders, sizes = _Source(packed), {b""}, dict[bytes, int | None]()
    total = 0
    try:
        with tarfile.open(fileobj=cast("IO[bytes]", source), mode="r:") as archive:
            while member := archive.next():
                path, size = _path(member.name), _size(member, sizes)
                total += size or 0
                if total > MAX_BYTES or len(folders) + len(sizes) > MAX_ENTRIES:
                    raise tarfile.ExtractError(f"it holds more than {MAX_ENTRIES:,} files or {MAX_BYTES >> 30} GiB")
                if archive.offset - total > _MAX_HEADERS_BYTES or len(archive.pax_headers) > _MAX_GLOBAL_HEADERS:
                    raise tarfile.ExtractError("its headers are too long")
                source.until = archive.offset + _MAX_HEADER_BYTES
                missing, above = [], path if member.isdir() else path.rpartition(b"/")[0]
                while above not in folders:
                    if above in sizes:
                        raise tarfile.ExtractError(f"{member.name!r} lies in a file, or leads out of the workspace")
                    missing.append(above)
                    above = above.rpartition(b"/")[0]
                folders.update(missing)
                yield from ((each, _FOLDER, archive) for each in reversed(missing))
                if not member.isdir():
                    if path in sizes or path in folders:
                        raise tarfile.ExtractError(f"it has {shown(path)!r} twice")
                    sizes[path] = size
                    yield path, member, archive
            source.finish()
    except (EOFError, zlib.error, gzip.BadGzipFile, tarfile.ReadError, ValueError, OverflowError) as error:
        raise tarfile.ReadError(f"it is not a whole tar archive, plain or gzipped ({error})") from None


_FOLDER = tarfile.TarInfo()
_FOLDER.type = tarfile.DIRTYPE


def _path(name: str) -> bytes:
    parts = [part for part in os.fsencode(name).split(b"/") if part not in (b"", b".")]
    path = b"/".join(parts)
    if name.startswith("/") or b".." in parts:
        raise tarfile.ExtractError(f"{name[:200]!r} leads out of the workspace")
    too_long = len(path) > _MAX_PATH_BYTES or any(len(part) > _MAX_NAME_BYTES for part in parts)
    if too_long or len(parts) > MAX_DEPTH or b"\0" in path:
        raise tarfile.ExtractError(f"no file can be named {name[:200]!r}")
    return path


def _size(member: tarfile.TarInfo, earlier: Mapping[bytes, int | None]) -> int | None:
    """None for what is no file. A hard link becomes a copy."""
    target = os.fsencode(member.linkname)
    if member.isdir() or (member.issym() and 0 < len(target) <= _MAX_PATH_BYTES and b"\0" not in target):
        return None
    if member.islnk() and (size := earlier.get(_path(member.linkname))) is not None:
        return size
    if member.isreg() and not member.issparse() and member.size >= 0:
        return member.size
    raise tarfile.ExtractError(f"{member.name!r} is not a plain file, a folder or a link")


class _Source:
    """`tarfile` takes a header of any length into memory, and takes a damaged one for the archive's end."""

    def __init__(self, packed: bytes) -> None:
        plain = io.BytesIO(packed)
        self._file = gzip.GzipFile(fileobj=plain) if packed.startswith(b"\x1f\x8b") else plain
        self._last = b""
        self.until = _MAX_HEADER_BYTES
        self.seek, self.tell, self.seekable = self._file.seek, self._file.tell, self._file.seekable

    def read(self, size: int) -> bytes:
        if size < 0 or self.tell() + size > self.until:
            raise tarfile.ExtractError("its headers are too long")
        self._last = self._file.read(size)
        return self._last

    def finish(self) -> None:
        if self._last != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it has no proper end")
        self._file.read(_MAX_HEADER_BYTES)  # Gzip's checksum comes last.
