"""All that a bridge remembers, in a stream of its own."""

from functools import cache
from typing import TypeVar

import msgspec

from headrace import ids
from headrace.bridges.chat.platform import Event, Place
from headrace.bus.jetstream import Stored
from headrace.client import Client
from headrace.messages.base import FORMAT, Data, decode_stored, encode
from headrace.messages.posts import Destination, Post
from headrace.messages.wire import Result
from headrace.store import streams

T = TypeVar("T", bound=Data)


class Received(Data, frozen=True):
    v: int
    event: Event


class Reply(Data, frozen=True):
    v: int
    place: str
    result: Result


class Binding(Data, frozen=True):
    """The run that a thread continues."""

    v: int
    run: str | None = None
    address: str | None = None
    """Set if the conversation began in this thread, and was not handed to it."""


class Asked(Data, frozen=True):
    """A request that was posted in a channel."""

    v: int
    run: str
    by: int
    """The sequence of the reply that posts it."""
    options: tuple[str, ...] = ()
    is_cut: bool = False
    """Whether the post left some of it out."""


class Memo(Data, frozen=True):
    v: int
    text: str = ""


class Records:
    """A key is a subject without the part that names the bridge."""

    def __init__(self, client: Client, bridge: str) -> None:
        self.bridge = bridge
        self.stream = client.deployment.names.bridge_stream(bridge)
        self._bus = client.deployment.bus
        self._names = client.deployment.names

    async def open(self) -> None:
        if await self._bus.stream_info(self.stream) is None:
            await self._bus.create_stream(streams.bridge(self._names, self.bridge))

    def subject(self, key: str) -> str:
        return self._names.bridge(self.bridge, key)

    def tokens(self, stored: Stored) -> list[str]:
        return stored.subject.removeprefix(self.subject("")).split(".")

    def destination(self, place: Place | str) -> str:
        return f"{self.bridge}:{place}"

    async def last(self, key: str) -> Stored | None:
        return await self._bus.last(self.stream, self.subject(key))

    async def next(self, key: str, after: int) -> Stored | None:
        return await self._bus.next(self.stream, self.subject(key), after)

    async def get(self, key: str, kind: type[T]) -> T | None:
        stored = await self.last(key)
        return decoded(stored, kind) if stored else None

    async def add(self, key: str, record: Data, after: int = 0) -> int | None:
        """Store it, unless the key has a record other than the one with the sequence `after`."""
        return await self._bus.append(self.subject(key), encode(record), after)

    async def first(self, key: str, record: T) -> T:
        """The record that stands: the first that was stored."""
        return record if await self.add(key, record) else await self.get(key, type(record)) or record

    async def put(self, key: str, record: Data) -> None:
        await self._bus.publish(self.subject(key), encode(record))

    async def notice(self, place: Place, text: str, key: str) -> None:
        """Have the bridge say something of its own, once for each key."""
        line = Destination(self.bridge, str(place)).line
        await self.add(f"out.{line}.notice.{ids.key(f'{place} {key}')}", Post(FORMAT, str(place), text))


def decoded(stored: Stored, kind: type[T]) -> T:
    record: T = decode_stored(stored.data, _decoder(kind), stored.subject)
    return record


def thread_key(place: Place) -> str:
    return f"thread.{ids.key(str(place))}"


def asked_key(place: Place, request_id: str) -> str:
    return f"asked.{ids.key(f'{place.channel} {request_id}')}"


def memo_key(*words: str) -> str:
    return f"memo.{ids.key(' '.join(words))}"


def moved_key(channel: str) -> str:
    return memo_key("moved", channel)


def spoken_key(place: Place) -> str:
    return memo_key("spoken", place.channel)


_decoder = cache(msgspec.json.Decoder)
