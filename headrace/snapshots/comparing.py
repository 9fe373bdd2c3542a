"""Holding a scanned tree against a snapshot."""

from collections.abc import Iterator

from headrace.sandbox_agents.tree.nodes import File, Folder, Link, Node, Unread
from headrace.snapshots.layers import Content, Directory, Item, Missing, Symlink

CACHE = Missing("it is a cache that can be rebuilt")

Found = File | Directory | Symlink | Missing
"""As an `Item`, but a file's content is still only on disk."""


def walk(old: Node | None, new: Node | None, path: bytes = b"") -> Iterator[tuple[bytes, Found | None]]:
    """What is now at each path that may have changed between two scans. A folder comes before what it holds."""
    before, after = _inside(old), _inside(new)
    for name in (*after, *sorted(before.keys() - after.keys())):
        was, now = before.get(name), after.get(name)
        if was is not now:
            below = path + b"/" + name if path else name
            yield below, _found(now)
            if isinstance(was, Folder) or isinstance(now, Folder):
                yield from walk(was, now, below)


def same(found: Found | None, item: Item | None) -> bool:
    if isinstance(found, File) and isinstance(item, Content):
        return (found.mode, found.digest) == (item.mode, item.digest)
    return found == item


_LEFT_OUT = Unread(CACHE.why)


def _inside(node: Node | None) -> dict[bytes, Node]:
    return {**node.entries, **dict.fromkeys(node.left_out, _LEFT_OUT)} if isinstance(node, Folder) else {}


def _found(node: Node | None) -> Found | None:
    match node:
        case Folder():
            return Directory(node.mode)
        case Link():
            return Symlink(node.target)
        case Unread():
            return Missing(node.why)
        case _:
            return node
