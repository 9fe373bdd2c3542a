"""Large bodies, in the object store under their hash.

The buckets have the standard layout, so any NATS client can read and write them. They are not written
through nats-py, which answers a lost acknowledgement by removing the chunks of an object that is stored.
"""

import asyncio
from base64 import urlsafe_b64encode
from hashlib import sha256
from secrets import token_hex

import msgspec

from headrace import ids
from headrace.bus.jetstream import STREAM_NOT_FOUND, Bus, RefusedError
from headrace.errors import DamagedError
from headrace.store import streams
from headrace.subjects import Subjects

MAX_INLINE_BYTES = 256 << 10
"""Anything larger goes here, and not into a message."""

_CHUNK_BYTES = 128 << 10
_TRANSFERS = 16


class _Object(msgspec.Struct):
    name: str
    bucket: str
    nuid: str
    size: int = 0
    chunks: int = 0
    digest: str = ""
    deleted: bool = False


class Blobs:
    def __init__(self, bus: Bus, names: Subjects) -> None:
        self._bus = bus
        self._names = names
        self._transfers = asyncio.Semaphore(_TRANSFERS)

    async def put(self, space: str, content: bytes) -> str:
        """The chunks go first and the description last, so an object that can be found is whole."""
        bucket, name = self._names.stream(space), ids.digest(content)
        async with self._transfers:
            found, seq = await self._find(bucket, name)
            if found:
                return name
            if seq is None:
                await self._bus.create_stream(streams.bucket(bucket))
            starts = range(0, len(content), _CHUNK_BYTES)
            digest = "SHA-256=" + urlsafe_b64encode(sha256(content).digest()).decode()
            ours = _Object(name, bucket, token_hex(11), len(content), len(starts), digest)
            tail = 0
            for start in starts:
                tail = await self._add_chunk(ours, content[start : start + _CHUNK_BYTES], tail)
            while not (found or await self._bus.append(_described(bucket, name), msgspec.json.encode(ours), seq or 0)):
                found, seq = await self._find(bucket, name)
            if found and found.nuid != ours.nuid:  # Another writer of the same content came first.
                await self._bus.api(f"STREAM.PURGE.{streams.bucket_stream(bucket)}", {"filter": _chunks(ours)})
        return name

    async def get(self, space: str, name: str) -> bytes:
        bucket = self._names.stream(space)
        chunks: list[bytes] = []
        async with self._transfers:
            found, _ = await self._find(bucket, name)
            seq = 0
            while found and len(chunks) < found.chunks:
                if (chunk := await self._bus.next(streams.bucket_stream(bucket), _chunks(found), seq)) is None:
                    break
                seq = chunk.seq
                chunks.append(chunk.data)
        content = b"".join(chunks)
        if found is None or ids.digest(content) != name:
            raise DamagedError(f"The bucket {bucket} has no object whose name and BLAKE3 hash are {name}.")
        return content

    async def _add_chunk(self, stored: _Object, chunk: bytes, tail: int) -> int:
        """Nobody else writes on this subject, so a chunk in the way is this one, whose answer was lost."""
        while not (seq := await self._bus.append(_chunks(stored), chunk, tail)):
            if (
                last := await self._bus.last(streams.bucket_stream(stored.bucket), _chunks(stored))
            ) and last.seq != tail:
                return last.seq
        return seq

    async def _find(self, bucket: str, name: str) -> tuple[_Object | None, int | None]:
        """The object, and the last sequence of its description, which is None if there is no bucket."""
        try:
            stored = await self._bus.last(streams.bucket_stream(bucket), _described(bucket, name))
        except RefusedError as error:
            if error.code != STREAM_NOT_FOUND:
                raise
            return None, None
        if stored is None:
            return None, 0
        try:
            found = msgspec.json.decode(stored.data, type=_Object)
        except msgspec.DecodeError:
            return None, stored.seq
        return None if found.deleted else found, stored.seq


def _described(bucket: str, name: str) -> str:
    return f"$O.{bucket}.M.{urlsafe_b64encode(name.encode()).decode()}"


def _chunks(stored: _Object) -> str:
    return f"$O.{stored.bucket}.C.{stored.nuid}"
