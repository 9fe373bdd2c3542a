"""The stored form of a snapshot: a short stack of layers, each a list of paths that overrides those below it.

A layer is one object: a salt, the new content if there is little, the list, and the list's length. More content goes
into packs, which are a salt and content. A snapshot's name is that of its top layer.

The salt is random, so no writer ever comes to depend on an old object that it did not get from its own run's
snapshot. Only a run's starting files have `SHARED_SALT`, so that all runs of an agent share them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from headrace.errors import DamagedError
from headrace.messages.wire import Digest

MAX_ENTRIES = 200_000
MAX_BYTES = 2 << 30
MAX_LAYERS = 64
SALT_BYTES = 8
SHARED_SALT = bytes(SALT_BYTES)

_LENGTH_BYTES = 4
_Size = Annotated[int, Meta(ge=0)]
_Mode = Annotated[int, Meta(ge=0, le=0o7777)]

Extent = tuple[str, int, int]
"""An object's name, an offset in it, and a length."""


class Content(Struct, frozen=True, tag="f", array_like=True, gc=False):
    mode: _Mode
    size: _Size
    digest: bytes
    modified_ns: int
    """0 if it is not kept."""
    extents: tuple[tuple[str, _Size, _Size], ...]


class Directory(Struct, frozen=True, tag="d", array_like=True, gc=False):
    mode: _Mode


class Symlink(Struct, frozen=True, tag="l", array_like=True, gc=False):
    target: Annotated[bytes, Meta(min_length=1, max_length=4095)]


class Missing(Struct, frozen=True, tag="m", array_like=True, gc=False):
    """Something that was there and is not stored."""

    why: Annotated[str, Meta(max_length=100)]


Item = Content | Directory | Symlink | Missing


class _Listing(Struct, frozen=True, array_like=True):
    below: Annotated[tuple[Digest, ...], Meta(max_length=MAX_LAYERS)]
    objects: dict[str, tuple[Digest, _Size]]
    """Name and size, by the short key that stands for the name in an extent. The empty key is the layer itself."""
    items: dict[bytes, Item | None]


@dataclass(frozen=True, slots=True)
class Layer:
    name: str
    below: tuple[str, ...]
    """From the bottom up."""
    items: Mapping[bytes, Item | None]
    """None for a path that is gone."""
    sizes: Mapping[str, int]
    """Of itself, and of the objects that its extents lie in."""


_decode = msgspec.msgpack.Decoder(_Listing).decode


def encode(head: bytes, below: tuple[str, ...], items: Mapping[bytes, Item | None], sizes: Mapping[str, int]) -> bytes:
    """`head` is the salt and the content. Extents in it have the empty name."""
    used = dict.fromkeys(name for item in items.values() if isinstance(item, Content) for name, _, _ in item.extents)
    keys = {name: f"{number:x}" for number, name in enumerate(used) if name}
    objects = {key: (name, sizes[name]) for name, key in keys.items()}
    listing = msgspec.msgpack.encode(_Listing(below, objects, _renamed(items, keys | {"": ""})))
    return head + listing + len(listing).to_bytes(_LENGTH_BYTES)


def decode(name: str, data: bytes) -> Layer:
    try:
        listing = _decode(data[-_LENGTH_BYTES - int.from_bytes(data[-_LENGTH_BYTES:]) : -_LENGTH_BYTES])
        items = _renamed(listing.items, {key: other for key, (other, _) in listing.objects.items()} | {"": name})
    except (msgspec.DecodeError, UnicodeError, KeyError) as error:
        raise DamagedError(f"The snapshot layer {name} cannot be read: {error}.") from None
    return Layer(name, listing.below, items, dict(listing.objects.values()) | {name: len(data)})


def _renamed(items: Mapping[bytes, Item | None], names: Mapping[str, str]) -> dict[bytes, Item | None]:
    return {
        path: msgspec.structs.replace(item, extents=tuple((names[name], at, size) for name, at, size in item.extents))
        if isinstance(item, Content)
        else item
        for path, item in items.items()
    }
