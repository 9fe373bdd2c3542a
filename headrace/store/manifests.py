"""Lists of a workspace's files and their hashes. A long one is stored in parts, and an edit adds only its own part."""

import asyncio
from dataclasses import dataclass, field
from zlib import crc32

import msgspec

from headrace import ids
from headrace.store.blobs import Blobs

_FILES_IN_PART = 1024

Listing = dict[bytes, bytes]
"""From a path to what any checkout keeps of the file."""


@dataclass(frozen=True, slots=True)
class Manifest:
    files: Listing
    outputs: list[bytes] = field(default_factory=list)
    """Paths that are left out because checks made them."""
    ignore: tuple[str, ...] = ()
    """The globs of `[verification] ignore` that it was made with."""


class _Stored(msgspec.Struct, array_like=True):
    files: Listing
    outputs: list[bytes]
    ignore: tuple[str, ...]
    parts: list[str]


def identity(files: Listing) -> str:
    return ids.digest(_encoded(files))[:32]


def differing(old: Listing, new: Listing) -> list[bytes]:
    return sorted({path for path, _ in old.items() ^ new.items()})


async def put(blobs: Blobs, space: str, manifest: Manifest) -> str:
    stored = _Stored({}, manifest.outputs, manifest.ignore, [])
    if len(manifest.files) <= _FILES_IN_PART:
        stored.files = dict(sorted(manifest.files.items()))
    else:
        parts = await asyncio.to_thread(_parts, manifest.files)
        stored.parts = await asyncio.gather(*(blobs.put(space, part) for part in parts))
    return await blobs.put(space, msgspec.msgpack.encode(stored))


async def get(blobs: Blobs, space: str, name: str) -> Manifest:
    stored = msgspec.msgpack.decode(await blobs.get(space, name), type=_Stored)
    for part in await asyncio.gather(*(blobs.get(space, part) for part in stored.parts)):
        stored.files.update(msgspec.msgpack.decode(part, type=Listing))
    return Manifest(stored.files, stored.outputs, stored.ignore)


def _parts(files: Listing) -> list[bytes]:
    """Their number is a power of two, so that it seldom changes."""
    parts: list[Listing] = [{} for _ in range(1 << (len(files) // _FILES_IN_PART).bit_length())]
    for path, essence in files.items():
        parts[crc32(path) % len(parts)][path] = essence
    return [_encoded(part) for part in parts]


def _encoded(files: Listing) -> bytes:
    return msgspec.msgpack.encode({path: files[path] for path in sorted(files)})
