"""Packing a local folder for a task to start from, without the secrets that such a folder tends to hold."""

import io
import os
import stat
import tarfile
import zlib
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, cast

from headrace.bus.embedded.home import home
from headrace.client import repositories
from headrace.env_files import holds_secrets
from headrace.errors import UsageError
from headrace.messages.start import MAX_PACKED_BYTES
from headrace.snapshots.layers import MAX_BYTES, MAX_ENTRIES

_COMPRESSED = (".pack", ".gz", ".zip", ".jar", ".whl", ".png", ".jpg", ".jpeg", ".webp", ".mp4", ".woff2")
_WORTH_A_PART_BYTES = 64 << 10


def pack_folder(folder: Path) -> bytes:
    """A gzipped tar archive with names, contents and whether each file is executable."""
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder} to start from. Name a folder, or a repository's https:// URL.")
    zipped, root, size = _Zipped(), folder.resolve(), 0
    try:
        with tarfile.open(fileobj=cast("IO[bytes]", zipped), mode="w") as archive:
            for count, (name, entry) in enumerate(_entries(root, "", repositories.ignored(root), home()), 1):
                if not (member := _member(name, entry)):
                    continue
                size += member.size
                if count > MAX_ENTRIES or size > MAX_BYTES:
                    raise _too_large(folder, f"{MAX_ENTRIES:,} files or {MAX_BYTES >> 30} GiB")
                zipped.set_level(0 if member.size >= _WORTH_A_PART_BYTES and name.endswith(_COMPRESSED) else 1)
                with io.FileIO(entry.path) if member.isreg() else io.BytesIO() as content:
                    archive.addfile(member, content)
                if len(zipped.packed) > MAX_PACKED_BYTES:
                    raise _too_large(folder, f"{MAX_PACKED_BYTES >> 20} MiB when packed")
    except OSError as error:
        raise UsageError(f"Cannot send {error.filename or folder}: {error.strerror or error}.") from None
    return zipped.finish()


class _Zipped:
    """Gzip in parts, each with its own level. Compressing Git's packs again would take longest, and gain nothing."""

    def __init__(self) -> None:
        self.packed = bytearray()
        self._size, self._level, self._part = 0, 1, zlib.compressobj(1, wbits=31)

    def tell(self) -> int:
        return self._size

    def write(self, data: bytes) -> None:
        self._size += len(data)
        self.packed += self._part.compress(data)

    def set_level(self, level: int) -> None:
        if level != self._level:
            self.packed += self._part.flush()
            self._level, self._part = level, zlib.compressobj(level, wbits=31)

    def finish(self) -> bytes:
        return b"".join((self.packed, self._part.flush()))


def _too_large(folder: Path, limit: str) -> UsageError:
    return UsageError(f"{folder} holds more than the limit of {limit}. Name its repository by URL, or work in place.")


def _member(name: str, entry: os.DirEntry[str]) -> tarfile.TarInfo | None:
    member, status = tarfile.TarInfo(name), entry.stat(follow_symlinks=False)
    if stat.S_ISREG(status.st_mode):
        member.size, member.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
    elif stat.S_ISDIR(status.st_mode):
        member.type, member.mode = tarfile.DIRTYPE, 0o755
    elif stat.S_ISLNK(status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(entry)  # noqa: PTH115 - a Path would tidy it.
    else:
        return None
    return member


def _entries(folder: Path, prefix: str, ignored: set[str], own: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """`own` is Headrace's home. Like a data folder, it has keys and other runs."""
    for entry in sorted(os.scandir(folder), key=attrgetter("name")):
        name = prefix + entry.name
        if entry.name == ".git":
            with TemporaryDirectory() as copy:
                repositories.copy_repository(folder, Path(copy))
                yield from _entries(Path(copy), f"{name}/", set(), own)
        elif entry.path in ignored:
            continue
        elif not entry.is_dir(follow_symlinks=False):
            if not holds_secrets(entry):
                yield name, entry
        elif (path := Path(entry)) != own and not _is_data(path):
            yield name, entry
            yield from _entries(
                path, f"{name}/", repositories.ignored(path) if (path / ".git").exists() else ignored, own
            )


def _is_data(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in ("nats/server.lock", "executor/home"))
