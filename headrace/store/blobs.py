"""Large bodies, in the object store under their hash.

The buckets have the standard layout, so any NATS client can read and write them. They are not written
through nats-py, which answers a lost acknowledgement by removing the chunks of an object that is stored.
"""

import asyncio
import math
import re
import time
from base64 import urlsafe_b64encode
from contextlib import suppress
from hashlib import sha256
from secrets import token_hex
from typing import Annotated

import msgspec

from headrace import ids, subjects
from headrace.bus.jetstream import STREAM_NOT_FOUND, Bus, Stored
from headrace.bus.requests import RefusedError
from headrace.errors import DamagedError
from headrace.store import streams
from headrace.subjects import Subjects

MAX_INLINE_BYTES = 256 << 10
"""Anything larger goes here, and not into a message."""

_CHUNK_BYTES = 128 << 10
_TRANSFERS = 16
_MAX_UPLOAD_BYTES = 32 << 20
_STALL_SECS = 60
"""An upload that stood still for longer may have been taken for abandoned, and is made again."""
_NAME = re.compile(r"[0-9a-f]{64}")


class _Object(msgspec.Struct):
    name: str
    bucket: str
    nuid: Annotated[str, msgspec.Meta(pattern=r"\A[0-9A-Za-z]{1,64}\Z")]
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
        """The chunks go first and the description last, so an object that can be found is whole.

        One that is stored already is described anew, which keeps a prune from taking it for unused.
        """
        bucket, name = self._names.stream(space), ids.digest(content)
        if space == subjects.BODIES and not self._bus.may(_described(bucket, name)):
            return await self._upload(name, content)
        async with self._transfers:
            while True:
                renewed, seq = await self._renew(bucket, name)
                if renewed:
                    return name
                if seq is None:
                    await self._bus.create_stream(streams.bucket(bucket))
                if await self._add(bucket, name, content, seq or 0):
                    return name

    async def renew(self, space: str, name: str) -> bool:
        """For a writer that is about to name an object which it has not put. False if there is none."""
        async with self._transfers:
            return (await self._renew(self._names.stream(space), name))[0]

    async def get(self, space: str, name: str, max_bytes: float = math.inf) -> bytes:
        bucket = self._names.stream(space)
        chunks: list[bytes] = []
        async with self._transfers:
            found, _ = await self._find(bucket, name)
            seq = size = 0
            while found and len(chunks) < found.chunks:
                if (chunk := await self._bus.next(streams.bucket_stream(bucket), _chunks(found), seq)) is None:
                    break
                seq, size = chunk.seq, size + len(chunk.data)
                if size > max_bytes:
                    raise DamagedError(f"The object {name} in {bucket} is over the limit of {max_bytes:,} bytes.")
                chunks.append(chunk.data)
        content = b"".join(chunks)
        if found is None or ids.digest(content) != name:
            raise DamagedError(f"The bucket {bucket} has no object whose name and BLAKE3 hash are {name}.")
        return content

    async def adopt(self, name: str) -> None:
        """Move an upload, if there is one, to where no submitter can change it. One that is not whole is dropped."""
        bucket = self._names.stream(subjects.UPLOADS)
        found, seq = await self._find(bucket, name)
        if found:
            with suppress(DamagedError):
                await self.put(subjects.BODIES, await self.get(subjects.UPLOADS, name, _MAX_UPLOAD_BYTES))
        else:
            await self.renew(subjects.BODIES, name)
        if seq:
            await self._purge(bucket, _described(bucket, name))
        if found:
            await self._purge(bucket, _chunks(found))

    async def _upload(self, name: str, content: bytes) -> str:
        """With no right to read, so that no submitter sees another's text. An older copy may be about to be pruned."""
        bucket = self._names.stream(subjects.UPLOADS)
        async with self._transfers:
            while not (ours := await self._add_chunks(bucket, name, content)):
                pass
            await self._bus.publish(_described(bucket, name), msgspec.json.encode(ours))
        return name

    async def _renew(self, bucket: str, name: str) -> tuple[bool, int | None]:
        """Whether there is such an object, and if not, the sequence as from `_find`."""
        while True:
            found, seq = await self._find(bucket, name)
            if not found or (found.chunks and not await self._bus.last_seq(_chunks(found))):
                return False, seq
            if await self._bus.append(_described(bucket, name), msgspec.json.encode(found), seq or 0):
                return True, seq

    async def _add(self, bucket: str, name: str, content: bytes, after: int) -> bool:
        """False if another writer of the same content came first."""
        while True:
            if not (ours := await self._add_chunks(bucket, name, content)):
                continue
            since = time.time()
            if not (seq := await self._bus.append(_described(bucket, name), msgspec.json.encode(ours), after)):
                found, seq = await self._find(bucket, name)
                if found is None:  # The write in the way may be this one, still in flight, so the chunks stay.
                    return False
                if found.nuid != ours.nuid:
                    await self._purge(bucket, _chunks(ours))
                    return False
            if time.time() - since < _STALL_SECS:
                return True
            after = seq or 0

    async def _purge(self, bucket: str, subject: str) -> None:
        """This right would be for the whole bucket, so most keys lack it, and leave the chunks."""
        operation = f"STREAM.PURGE.{streams.bucket_stream(bucket)}"
        if self._bus.may(f"$JS.API.{operation}"):
            await self._bus.api(operation, {"filter": subject})

    async def _add_chunks(self, bucket: str, name: str, content: bytes) -> _Object | None:
        """None if a prune may have removed some of them."""
        starts = range(0, len(content), _CHUNK_BYTES)
        digest = "SHA-256=" + urlsafe_b64encode(sha256(content).digest()).decode()
        ours = _Object(name, bucket, token_hex(11), len(content), len(starts), digest)
        tail = 0
        for start in starts:
            since = time.time()
            tail = await self._add_chunk(ours, content[start : start + _CHUNK_BYTES], tail)
            if not tail or (start and time.time() - since >= _STALL_SECS):
                return None
        return ours

    async def _add_chunk(self, stored: _Object, chunk: bytes, tail: int) -> int:
        """Nobody else writes here, so a chunk in the way is this one, whose answer was lost. 0 if all were pruned."""
        while not (seq := await self._bus.append(_chunks(stored), chunk, tail)):
            if (last := await self._bus.last_seq(_chunks(stored))) != tail:
                return last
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
        return _parsed(bucket, stored), stored.seq


def described(bucket: str, stored: Stored) -> tuple[str | None, str | None, int]:
    """A description's name, if it is of Headrace's kind, the subject of its chunks, and its size."""
    if (found := _parsed(bucket, stored)) is None:
        return None, None, 0
    is_ours = _NAME.fullmatch(found.name) and stored.subject == _described(bucket, found.name)
    return found.name if is_ours else None, _chunks(found), found.size


def _parsed(bucket: str, stored: Stored) -> _Object | None:
    try:
        found = msgspec.json.decode(stored.data, type=_Object)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return None if found.deleted or found.bucket != bucket else found


def _described(bucket: str, name: str) -> str:
    return f"$O.{bucket}.M.{urlsafe_b64encode(name.encode()).decode()}"


def _chunks(stored: _Object) -> str:
    return f"$O.{stored.bucket}.C.{stored.nuid}"
