"""The nodes of a hash tree, and how two trees differ. Names and paths are bytes, as the kernel has them."""

from collections.abc import Iterator, Mapping

import msgspec
from blake3 import blake3
from msgspec import Struct


class File(Struct, frozen=True, tag="f", array_like=True, gc=False):
    mode: int
    size: int
    digest: bytes


class Link(Struct, frozen=True, tag="l", array_like=True, gc=False):
    target: bytes


class Unread(Struct, frozen=True, tag="u", array_like=True, gc=False):
    """Something whose content cannot be had: a socket, a pipe, or what its mode keeps closed."""

    why: str
    changed_ns: int = 0
    """It stands in for the content, where there is one."""


class Folder(Struct, frozen=True):
    mode: int
    entries: "Mapping[bytes, Node]"
    """In the order of their names."""
    left_out: tuple[bytes, ...]
    digest: bytes
    """Of all that is below it, with modes and empty folders."""
    portable: bytes
    """Of what a checkout on another host would keep: contents, links and the executable bit. Empty if none."""


Node = File | Link | Unread | Folder
Leaf = File | Link | Unread


def folder(mode: int, entries: Mapping[bytes, Node], left_out: tuple[bytes, ...] = ()) -> Folder:
    entries = dict(sorted(entries.items()))
    exact = [(name, node.digest if isinstance(node, Folder) else node) for name, node in entries.items()]
    kept = [(name, essence) for name, node in entries.items() if (essence := portable(node))]
    return Folder(mode, entries, left_out, _hash((mode, exact)), _hash(kept) if kept else b"")


def portable(node: Node | None) -> object:
    """Equal for two nodes that are the same on any host, and false for one that a checkout would not have."""
    match node:
        case File():
            return bool(node.mode & 0o100), node.digest
        case Folder():
            return node.portable
        case Unread(changed_ns=0):
            return None
        case _:
            return node


def essence(leaf: Leaf) -> bytes:
    """What stands for it in a manifest: as much as any checkout keeps."""
    if isinstance(leaf, File):
        return leaf.digest[:16] + b"x" * bool(leaf.mode & 0o100)
    return blake3(msgspec.msgpack.encode(leaf)).digest(18)


def leaves(node: Node | None, path: bytes = b"") -> Iterator[tuple[bytes, Leaf]]:
    return ((below, new) for below, _, new in differences(None, node, path) if new)


def differences(
    old: Node | None, new: Node | None, path: bytes = b""
) -> Iterator[tuple[bytes, Leaf | None, Leaf | None]]:
    """Each leaf that differs, as it was and as it is. Equal folders are not entered."""
    if isinstance(old, Folder) and isinstance(new, Folder) and old.digest == new.digest:
        return
    was, now = (None if isinstance(node, Folder) else node for node in (old, new))
    if was != now:
        yield path, was, now
    before, after = (node.entries if isinstance(node, Folder) else {} for node in (old, new))
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) is not after.get(name):
            yield from differences(before.get(name), after.get(name), path + b"/" + name if path else name)


def _hash(value: object) -> bytes:
    return blake3(msgspec.msgpack.encode(value)).digest()
