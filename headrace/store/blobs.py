"""Large bodies, in the object store under their hash."""

import asyncio

import nats.js.errors
from nats.js.api import ObjectStoreConfig
from nats.js.object_store import ObjectStore

from headrace import ids
from headrace.bus.jetstream import Bus
from headrace.errors import DamagedError, UnavailableError
from headrace.subjects import Subjects

MAX_INLINE_BYTES = 256 << 10
_TRANSFER_SECS = 30


class Blobs:
    def __init__(self, bus: Bus, names: Subjects) -> None:
        self._bus = bus
        self._names = names

    @property
    def inline_bytes(self) -> int:
        """Anything larger goes here, and not into a message."""
        return min(MAX_INLINE_BYTES, self._bus.connection.max_payload // 4)

    async def put(self, space: str, content: bytes) -> str:
        name = ids.digest(content)

        async def attempt() -> None:
            async with asyncio.timeout(_TRANSFER_SECS):
                bucket = await self._bucket(space)
                try:
                    await bucket.get_info(name)
                except nats.js.errors.NotFoundError:
                    await bucket.put(name, content)

        await self._bus.persist(attempt)
        return name

    async def get(self, space: str, name: str) -> bytes:
        async def attempt() -> bytes:
            async with asyncio.timeout(_TRANSFER_SECS):
                return (await (await self._bucket(space)).get(name)).data or b""

        try:
            content = await self._bus.persist(attempt)
        except (nats.js.errors.NotFoundError, nats.js.errors.DigestMismatchError):
            content = None
        if content is None or ids.digest(content) != name:
            raise DamagedError(
                f"The bucket {self._names.stream(space)} has no object whose name and BLAKE3 hash are {name}."
            )
        return content

    async def _bucket(self, space: str) -> ObjectStore:
        """Made on first use, since most deployments start with no large body."""
        name = self._names.stream(space)
        jetstream = self._bus.connection.jetstream()
        try:
            try:
                return await jetstream.object_store(name)
            except nats.js.errors.NotFoundError:
                return await jetstream.create_object_store(name, ObjectStoreConfig(bucket=name))
        except nats.js.errors.ServiceUnavailableError:
            raise UnavailableError("the object store does not answer") from None
