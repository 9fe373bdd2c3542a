"""Taking one snapshot of a folder after another.

Each adds a layer with what has changed. When the stack gets high, the new layer also takes the place of the small
ones below it, and of packs that are mostly dead. So reading a snapshot costs what its files cost, whatever its past.
"""

import asyncio
import errno
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from secrets import token_bytes

from msgspec import structs

from headrace import ids
from headrace.sandbox_agents.tree.nodes import File, Folder
from headrace.sandbox_agents.tree.opening import open_below
from headrace.sandbox_agents.tree.scanning import TooLargeError
from headrace.snapshots import layers
from headrace.snapshots.caches import Scanner
from headrace.snapshots.chunks import WHOLE_BYTES
from headrace.snapshots.comparing import Found, same, walk
from headrace.snapshots.layers import SALT_BYTES, SHARED_SALT, Content, Item, Layer, Missing
from headrace.snapshots.packing import Extents, Packer, Uploads, chunk_places
from headrace.snapshots.reading import Shelf, Snapshot

_HIGH = 16
_SMALL_BYTES = 4 << 10
_INLINE_BYTES = 96 << 10
"""Up to this much content goes into the layer's own object, so that a usual edit stores one."""
_PASSES = 4
"""For a `.git` that keeps changing. The last one stands as it is."""
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)


class Saver:
    """Making one blocks: it reads the large files, to learn which of their chunks are stored."""

    def __init__(self, scanner: Scanner, shelf: Shelf, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._scanner = scanner
        self._shelf = shelf
        self._tree: Folder | None = None
        """The scan that equals the snapshot, if there is one."""
        self._git_changed = False
        self._places: dict[bytes, Extents] = {}
        self._live: Counter[str] = Counter()
        """How many bytes of the snapshot's files lie in each object."""
        for path, item in snapshot.items.items():
            self._count(item, 1)
            if isinstance(item, Content):
                self._places[item.digest] = item.extents
                if item.size > WHOLE_BYTES:
                    with suppress(OSError), open_below(scanner.root, path) as file:
                        self._places.update(chunk_places(file, item))

    async def save(self, *, shared: bool = False) -> str | None:
        """The snapshot of the folder as it is now. One at a time. If it raises, the caller's last snapshot stands.

        Git moves objects between files, also in the background, and a pass that it overtakes finds them in neither.
        So a change to a `.git` counts only once another pass has found none.
        """
        for _ in range(_PASSES):
            self._git_changed = False
            uploads = self._save(SHARED_SALT if shared else token_bytes(SALT_BYTES))
            while data := await asyncio.to_thread(next, uploads, b""):
                await self._shelf.blobs.put(self._shelf.space, data)
            if not self._git_changed:
                break
        return self.snapshot.name

    def _save(self, salt: bytes) -> Uploads[None]:
        tree, items, stack = self._scanner.scan(), self.snapshot.items, self.snapshot.layers
        if tree is self._tree:
            return
        seen: dict[bytes, Found | None] = dict.fromkeys(() if self._tree else items)
        seen.update(walk(self._tree, tree))
        changed = {path: found for path, found in seen.items() if not same(found, items.get(path))}
        if not changed:
            self._tree = tree
            return
        self._check_limits(changed)
        self._git_changed = any(b"/.git/" in b"/" + path for path in changed)

        sizes = {name: size for layer in stack for name, size in layer.sizes.items()}
        kept = stack[: _staying(stack)]
        usable = {layer.name for layer in kept} | {name for name, live in self._live.items() if live}
        listed: dict[bytes, Item | None] = {}
        if len(kept) < len(stack):
            dead = {name for name in usable if self._live[name] * 2 < sizes[name]} - {layer.name for layer in kept}
            usable -= dead | {layer.name for layer in stack[len(kept) :]}
            listed = {path: items.get(path) for layer in stack[len(kept) :] for path in layer.items}
            for path, item in items.items():
                if isinstance(item, Content) and not _within(item.extents, usable):
                    changed.setdefault(path, File(item.mode, item.size, item.digest))

        packer = Packer(salt, lambda key: at if (at := self._places.get(key)) and _within(at, usable) else None)
        for path, found in changed.items():
            listed[path] = (yield from self._pack(packer, path, found)) if isinstance(found, File) else found
        if len(packer.open) > _INLINE_BYTES:
            yield packer.seal()
        exact = all(same(found, listed[path]) for path, found in changed.items())
        layer = {
            path: structs.replace(item, extents=packer.settled(item.extents, "")) if isinstance(item, Content) else item
            for path, item in listed.items()
            if item or any(path in below.items for below in kept)
        }
        data = layers.encode(bytes(packer.open), tuple(below.name for below in kept), layer, sizes | packer.sizes)
        yield data

        top = layers.decode(ids.digest(data), data)
        for path in listed:
            self._count(items.pop(path, None), -1)
            if new := top.items.get(path):
                self._count(items.setdefault(path, new), 1)
        if len(kept) < len(stack):
            self._places = {key: at for key, at in self._places.items() if _within(at, usable)}
            self._live = +self._live
        self._places.update((key, packer.settled(at, top.name)) for key, at in packer.added.items())
        self.snapshot.layers, self._tree = [*kept, top], tree if exact else None

    def _pack(self, packer: Packer, path: bytes, found: File) -> Uploads[Item | None]:
        try:
            file = open_below(self._scanner.root, path)
        except PermissionError:
            return Missing("it cannot be read")
        except OSError as error:
            if error.errno not in _GONE:
                raise
            return None
        with file:
            return (yield from packer.add(file, found.size, found.digest))

    def _check_limits(self, changed: Mapping[bytes, Found | None]) -> None:
        count, size = len(self.snapshot.items), self._live.total()
        for path, found in changed.items():
            old = self.snapshot.items.get(path)
            count += bool(found) - bool(old)
            size += (found.size if isinstance(found, File) else 0) - (old.size if isinstance(old, Content) else 0)
        if count > layers.MAX_ENTRIES:
            raise TooLargeError(f"it has more than {layers.MAX_ENTRIES:,} files and folders")
        if size > layers.MAX_BYTES:
            raise TooLargeError(f"its files have more than {layers.MAX_BYTES >> 20:,} MiB")

    def _count(self, item: Item | None, sign: int) -> None:
        for name, _, size in item.extents if isinstance(item, Content) else ():
            self._live[name] += sign * size


def _staying(stack: list[Layer]) -> int:
    """How many layers stay. One goes only with half its size in newer ones, so a byte is seldom stored again."""
    count, above = len(stack), 0
    while len(stack) >= _HIGH and count:
        size = max(stack[count - 1].sizes[stack[count - 1].name], _SMALL_BYTES)
        if above and size > 2 * above and count < layers.MAX_LAYERS // 2:
            break
        count, above = count - 1, above + size
    return count


def _within(extents: Extents, objects: set[str]) -> bool:
    return all(name in objects for name, _, _ in extents)
