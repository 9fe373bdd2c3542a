"""What all stored messages share."""

from typing import TypeVar

import msgspec

from headrace.errors import DamagedError, NewerFormatError

FORMAT = 1
"""The version of everything that Headrace stores. Raise it when an older reader would misread new data."""

MAX_DEPTH = 64

T = TypeVar("T")

encode = msgspec.json.Encoder().encode


class Data(msgspec.Struct, frozen=True, omit_defaults=True):
    """Defaults are left out of the JSON, so a stored field's default can never change."""


class Tagged(Data, frozen=True, tag_field="type"):
    pass


class _Version(msgspec.Struct):
    v: int


def too_deep(value: object, room: int = MAX_DEPTH) -> bool:
    """Deep JSON can be written from one place in a program and overflow the stack when read in another."""
    if not isinstance(value, dict | list | tuple):
        return False
    return room == 0 or any(too_deep(item, room - 1) for item in (value.values() if isinstance(value, dict) else value))


def decode_stored(data: bytes, decoder: "msgspec.json.Decoder[T]", what: str) -> T:
    """Decode a document that has its format version in `v`."""
    try:
        try:
            document = decoder.decode(data)
            version: int = document.v  # type: ignore[attr-defined]
        except msgspec.ValidationError:
            version = msgspec.json.decode(data, type=_Version).v
            if version <= FORMAT:
                raise
    except (msgspec.DecodeError, RecursionError) as error:
        raise DamagedError(f"{what} cannot be read: {error}. Restore the stream from a backup.") from None
    if version > FORMAT:
        raise NewerFormatError(f"{what} has format {version}, and this release reads up to {FORMAT}. Upgrade Headrace.")
    return document
