"""Putting the files of one snapshot into objects, in bounded memory, and leaving out what is stored already."""

import os
import stat
from collections.abc import Callable, Generator, Iterable
from io import FileIO
from typing import TypeVar

from blake3 import blake3

from headrace import ids
from headrace.snapshots.chunks import chunks
from headrace.snapshots.layers import SHARED_SALT, Content, Extent

T = TypeVar("T")

PACK_BYTES = 4 << 20

Extents = tuple[Extent, ...]
Uploads = Generator[bytes, None, T]
"""Blocking work that yields objects. It must be resumed only once each is stored."""


class Packer:
    """Until a pack is full it has no hash, so its extents name it by its number. `settled` corrects them."""

    def __init__(self, salt: bytes, stored: Callable[[bytes], Extents | None]) -> None:
        self.open = bytearray(salt)
        self.added: dict[bytes, Extents] = {}
        """By the hash of a file or a chunk."""
        self.sizes: dict[str, int] = {}
        self._salt = salt
        self._stored = stored
        self._names: dict[str, str] = {}

    def find(self, digest: bytes) -> Extents | None:
        return self.added.get(digest) or self._stored(digest)

    def add(self, file: FileIO, size: int, digest: bytes) -> Uploads[Content]:
        """`size` and `digest` are from the scan. If the file has changed since, the result is of what was read."""
        status = os.fstat(file.fileno())
        if (extents := self.find(digest)) is None:
            whole, pieces = blake3(), list[Extent]()
            for chunk in chunks(file, size):
                whole.update(chunk)
                if not (found := self.find(key := blake3(chunk).digest())):
                    if len(self.open) >= PACK_BYTES:
                        yield self.seal()
                    found = self.added[key] = ((str(len(self._names)), len(self.open), len(chunk)),)
                    self.open += chunk
                pieces += found
            size, digest = sum(length for _, _, length in pieces), whole.digest()
            extents = self.added[digest] = _joined(pieces)
        modified_ns = 0 if self._salt == SHARED_SALT else max(0, min(status.st_mtime_ns, 2**63 - 1))
        return Content(stat.S_IMODE(status.st_mode), size, digest, modified_ns, extents)

    def seal(self) -> bytes:
        pack, self.open = bytes(self.open), bytearray(self._salt)
        name = self._names[str(len(self._names))] = ids.digest(pack)
        self.sizes[name] = len(pack)
        return pack

    def settled(self, extents: Extents, rest: str) -> Extents:
        """`rest` is the name of the object that takes what is still open."""
        last = str(len(self._names))
        return tuple((rest if name == last else self._names.get(name, name), at, size) for name, at, size in extents)


def chunk_places(file: FileIO, content: Content) -> dict[bytes, Extents]:
    """Where each chunk of a stored file lies, learnt from a copy on disk. Empty if that copy differs."""
    places, whole, rest = {}, blake3(), list(reversed(content.extents))
    for chunk in chunks(file, content.size):
        whole.update(chunk)
        pieces, needed = [], len(chunk)
        while needed:
            name, at, size = rest.pop()
            if size > needed:
                rest.append((name, at + needed, size - needed))
            pieces.append((name, at, min(size, needed)))
            needed -= min(size, needed)
        places[blake3(chunk).digest()] = tuple(pieces)
    return places if whole.digest() == content.digest else {}


def _joined(pieces: Iterable[Extent]) -> Extents:
    extents: list[Extent] = []
    for name, at, size in pieces:
        if extents and (last := extents[-1])[0] == name and last[1] + last[2] == at:
            extents[-1] = (name, last[1], last[2] + size)
        else:
            extents.append((name, at, size))
    return tuple(extents)
