"""Reading a snapshot. It is an executor's word, so it is checked before anything is done with it."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import islice

from blake3 import blake3

from headrace.errors import DamagedError
from headrace.snapshots import layers
from headrace.snapshots.layers import MAX_BYTES, MAX_ENTRIES, Content, Directory, Item, Layer, Symlink
from headrace.store.blobs import Blobs

_AHEAD = 4
_MAX_NAME_BYTES = 255
_MAX_OBJECT_BYTES = 256 << 20


@dataclass(slots=True)
class Snapshot:
    layers: list[Layer] = field(default_factory=list)
    items: dict[bytes, Item] = field(default_factory=dict)
    """By path. A folder comes before what it holds only once they are sorted."""

    @property
    def name(self) -> str | None:
        return self.layers[-1].name if self.layers else None

    def objects(self) -> set[str]:
        """Every object that it needs. It needs nothing else of earlier snapshots, or of any journal."""
        contents = (item for item in self.items.values() if isinstance(item, Content))
        return {layer.name for layer in self.layers} | {name for item in contents for name, _, _ in item.extents}


@dataclass(frozen=True, slots=True)
class Shelf:
    """The snapshots in one bucket."""

    blobs: Blobs
    space: str

    async def load(self, name: str | None) -> Snapshot:
        if name is None:
            return Snapshot()
        top = await asyncio.to_thread(layers.decode, name, await self._get(name))
        async with aclosing(self.fetch(top.below)) as objects:
            below = [await asyncio.to_thread(layers.decode, *each) async for each in objects]
        return await asyncio.to_thread(_stacked, [*below, top])

    async def fetch(self, names: Iterable[str]) -> AsyncGenerator[tuple[str, bytes]]:
        """In order, with a few on their way at a time."""
        upcoming = iter(names)
        ahead: deque[tuple[str, asyncio.Task[bytes]]] = deque()
        try:
            while True:
                for name in islice(upcoming, _AHEAD - len(ahead)):
                    ahead.append((name, asyncio.create_task(self._get(name))))
                if not ahead:
                    return
                name, task = ahead.popleft()
                yield name, await task
        finally:
            for _, task in ahead:
                task.cancel()
            await asyncio.gather(*(task for _, task in ahead), return_exceptions=True)

    async def read(self, files: Sequence[Content]) -> list[bytes]:
        """Whole and checked. Each object is fetched once."""
        contents = [bytearray(file.size) for file in files]
        pieces = pieces_by_object(files)
        async with aclosing(self.fetch(pieces)) as objects:
            async for name, data in objects:
                for number, position, at, size in pieces[name]:
                    contents[number][position : position + size] = data[at : at + size]
        if any(blake3(content).digest() != file.digest for file, content in zip(files, contents, strict=True)):
            raise DamagedError("A file in the snapshot does not have the hash that is listed for it.")
        return list(map(bytes, contents))

    async def _get(self, name: str) -> bytes:
        return await self.blobs.get(self.space, name, _MAX_OBJECT_BYTES)


def pieces_by_object(files: Iterable[Content]) -> dict[str, list[tuple[int, int, int, int]]]:
    """Each piece is a file's number, the offset in that file, the offset in the object, and a length."""
    pieces: dict[str, list[tuple[int, int, int, int]]] = {}
    for number, file in enumerate(files):
        position = 0
        for name, at, size in file.extents:
            pieces.setdefault(name, []).append((number, position, at, size))
            position += size
    return pieces


def shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")


def _stacked(stack: list[Layer]) -> Snapshot:
    merged: dict[bytes, Item | None] = {}
    for layer in stack:
        merged.update(layer.items)
    items = {path: item for path, item in merged.items() if item}
    size = sum(item.size for item in items.values() if isinstance(item, Content))
    if len(items) > MAX_ENTRIES or size > MAX_BYTES:
        raise DamagedError(f"The snapshot {stack[-1].name} is larger than a snapshot can be.")
    for path, item in items.items():
        parent, slash, name = path.rpartition(b"/")
        if (
            name in (b"", b".", b"..")
            or b"\0" in name
            or len(name) > _MAX_NAME_BYTES
            or (slash and not isinstance(items.get(parent), Directory))
            or (isinstance(item, Symlink) and b"\0" in item.target)
            or (isinstance(item, Content) and sum(size for _, _, size in item.extents) != item.size)
        ):
            raise DamagedError(f"The snapshot {stack[-1].name} has an entry that no folder can have: {shown(path)!r}.")
    return Snapshot(stack, items)
