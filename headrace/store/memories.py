"""The default memory: a stream with one subject for each memory, which holds its latest message only.

Forgetting writes an empty text over the memory. So every change is a new message, and a process that has read an
owner's memories once needs only what came after.
"""

import asyncio
from contextlib import aclosing
from heapq import nlargest

import msgspec

from headrace import ids
from headrace.bus import reader
from headrace.bus.jetstream import Stored
from headrace.messages.base import FORMAT, Data, decode_stored, encode
from headrace.store import streams
from headrace.store.deployment import Deployment
from headrace.store.ranking import Ranking

MAX_MEMORIES = 5000
"""For one owner. The oldest make room."""
_CACHED_OWNERS = 1024
_CACHED_MEMORIES = 20_000
_EVERYTHING = "all"
"""In place of a memory's key: all that came before this message is forgotten."""


class _Record(Data, frozen=True):
    v: int
    text: str = ""


_DECODER = msgspec.json.Decoder(_Record)


class _Shelf:
    """One owner's messages, up to the sequence `seq`."""

    def __init__(self, stream_created: str) -> None:
        self.stream_created = stream_created
        self.seq = 0
        self.reading = asyncio.Lock()
        self.texts: dict[int, str] = {}
        """By sequence, oldest first."""
        self.seqs: dict[str, int] = {}
        """By key, oldest first. What was forgotten keeps its place, as it does in the stream."""
        self.ranking = Ranking()

    @property
    def first_seq(self) -> int:
        return next(iter(self.seqs.values()), self.seq)

    def take(self, stored: Stored) -> None:
        key = stored.subject.rpartition(".")[2]
        text = decode_stored(stored.data, _DECODER, stored.subject).text
        for replaced in list(self.seqs) if key == _EVERYTHING else [key]:
            self._drop(replaced)
        self.seq = self.seqs[key] = stored.seq
        if text:
            self.texts[stored.seq] = text
            self.ranking.add(stored.seq, text)

    def trim(self, capacity: int, first_seq: int) -> None:
        while self.seqs and (len(self.seqs) > capacity or self.first_seq < first_seq):
            self._drop(next(iter(self.seqs)))

    def _drop(self, key: str) -> None:
        seq = self.seqs.pop(key, 0)
        if text := self.texts.pop(seq, None):
            self.ranking.remove(seq, text)


class StoredMemory:
    def __init__(self, deployment: Deployment, capacity: int = MAX_MEMORIES) -> None:
        self._bus = deployment.bus
        self._names = deployment.names
        self._stream = deployment.names.memory_stream
        self._capacity = capacity
        self._shelves: dict[str, _Shelf] = {}

    async def remember(self, owner: str, text: str) -> None:
        """A text that is there already, in any letter case, only becomes the most recent."""
        if await self._shelf(owner) is None:
            await self._bus.create_stream(streams.memories(self._names))
        await self._write(owner, _key(text), text)
        shelf = await self._shelf(owner)
        if shelf and len(shelf.seqs) == self._capacity:
            await self._purge(owner, shelf.first_seq)

    async def recall(self, owner: str, query: str, limit: int) -> list[str]:
        """The best matches, and in the room that they leave the most recent."""
        shelf = await self._shelf(owner)
        if shelf is None:
            return []
        scores = shelf.ranking.scores(query)
        return [shelf.texts[seq] for seq in nlargest(limit, shelf.texts, lambda seq: (scores.get(seq, 0), seq))]

    async def forget(self, owner: str, text: str) -> bool:
        """Whether there was such a memory."""
        shelf = await self._shelf(owner)
        if shelf is None or shelf.seqs.get(_key(text)) not in shelf.texts:
            return False
        await self._write(owner, _key(text))
        return True

    async def forget_all(self, owner: str) -> None:
        if await self._shelf(owner):
            await self._purge(owner, await self._write(owner, _EVERYTHING))

    async def _write(self, owner: str, key: str, text: str = "") -> int:
        return await self._bus.publish(self._subject(owner, key), encode(_Record(FORMAT, text)))

    async def _purge(self, owner: str, before_seq: int) -> None:
        if before_seq > 1:  # To the server, 1 means no bound.
            await self._bus.api(f"STREAM.PURGE.{self._stream}", {"filter": self._subject(owner), "seq": before_seq})

    async def _shelf(self, owner: str) -> _Shelf | None:
        """Up to date. None until the deployment's first memory makes the stream."""
        if (stream := await self._bus.stream_info(self._stream)) is None:
            return None
        shelf = self._shelves.pop(owner, None)
        if shelf is None or shelf.stream_created != stream["created"]:
            shelf = _Shelf(stream["created"])
            self._make_room()
        self._shelves[owner] = shelf
        async with shelf.reading:
            if shelf.seq < stream["state"]["last_seq"]:
                async with aclosing(reader.read(self._bus, self._stream, self._subject(owner), shelf.seq)) as news:
                    async for stored in news:
                        shelf.take(stored)
            shelf.trim(self._capacity, stream["state"]["first_seq"])
        return shelf

    def _make_room(self) -> None:
        held = sum(len(shelf.seqs) for shelf in self._shelves.values())
        while held > _CACHED_MEMORIES or len(self._shelves) >= _CACHED_OWNERS:
            held -= len(self._shelves.pop(next(iter(self._shelves))).seqs)

    def _subject(self, owner: str, key: str = "*") -> str:
        return self._names.memory(ids.key(owner), key)


def _key(text: str) -> str:
    return ids.key(" ".join(text.casefold().split()))
