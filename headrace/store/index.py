"""The index stream: agents, their revisions, and the way from a task or an address to its run."""

from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from functools import cache
from typing import TypeVar

import msgspec

from headrace import ids
from headrace.bus import reader
from headrace.bus.jetstream import Bus, Stored
from headrace.errors import DamagedError
from headrace.messages.base import FORMAT, decode_stored, encode
from headrace.messages.index import Address, Catalog, Layout, Marker
from headrace.messages.revision import Revision
from headrace.store.blobs import MAX_INLINE_BYTES, Blobs
from headrace.subjects import BODIES, Subjects

T = TypeVar("T")

_CACHED_REVISIONS = 256
_SCAN_WINDOW = 256


class _Pointer(msgspec.Struct):
    """A revision, or the object that holds a large one."""

    blob: str | None = None


class Index:
    def __init__(self, bus: Bus, names: Subjects, blobs: Blobs) -> None:
        self._bus = bus
        self._names = names
        self._blobs = blobs
        self._revisions: dict[str, Revision] = {}

    @property
    def is_writable(self) -> bool:
        """Whether this key may publish agents."""
        return self._bus.may(self._names.index("agents"))

    async def layout(self) -> Layout | None:
        return (await self._get("deployment", Layout))[0]

    async def add_layout(self, pools: Iterable[str]) -> Layout:
        def change(old: Layout | None) -> Layout:
            return Layout(FORMAT, self._names.shards, tuple(sorted({*pools, *(old.pools if old else ())})))

        return await self._update("deployment", Layout, change)

    async def agents(self) -> dict[str, str]:
        """From each published agent's name to its current revision."""
        catalog, _ = await self._get("agents", Catalog)
        return catalog.agents if catalog else {}

    async def catalog_seq(self) -> int:
        """It grows whenever an agent gets another current revision."""
        stored = await self._last("agents")
        return stored.seq if stored else 0

    async def set_current(self, revision: Revision, replace: bool) -> None:
        await self.point(revision.name, revision.id, replace)

    async def point(self, agent: str, revision_id: str, replace: bool = True) -> None:
        """Make a stored revision the agent's current one. Without `replace`, only if it has none."""

        def change(old: Catalog | None) -> Catalog:
            agents, this = old.agents if old else {}, {agent: revision_id}
            return Catalog(FORMAT, agents | this if replace else this | agents)

        await self._update("agents", Catalog, change)

    async def history(self, agent: str) -> list[tuple[str, float]]:
        """Each change of the agent's current revision, with its time, from the first on."""
        changes: list[tuple[str, float]] = []
        async with aclosing(reader.read(self._bus, self._names.index_stream, self._names.index("agents"))) as past:
            async for stored in past:
                current = _decode(stored, Catalog).agents.get(agent)
                if current and not (changes and changes[-1][0] == current):
                    changes.append((current, stored.at))
        return changes

    async def was_current(self, revision: Revision) -> bool:
        return revision.id in dict(await self.history(revision.name))

    async def put_revision(self, revision: Revision) -> None:
        data = encode(revision)
        if len(data) > MAX_INLINE_BYTES:
            data = encode({"v": FORMAT, "blob": await self._blobs.put(BODIES, data)})
        name = f"revision.{revision.id}"
        while not (await self._bus.append(self._names.index(name), data, 0) or await self._last(name)):
            pass  # On a cluster, the write in the way may be in flight, and come to nothing.

    async def revision(self, revision_id: str) -> Revision:
        if revision_id not in self._revisions:
            stored = await self._last(f"revision.{revision_id}")
            if stored is None:
                raise DamagedError(f"Revision {revision_id} is not in the index. Publish the agent again.")
            if blob := msgspec.json.decode(stored.data, type=_Pointer).blob:
                stored = stored._replace(data=await self._blobs.get(BODIES, blob))
            if len(self._revisions) >= _CACHED_REVISIONS:
                self._revisions.clear()
            self._revisions[revision_id] = _decode(stored, Revision)
        return self._revisions[revision_id]

    async def marker(self, task_id: str) -> Marker | None:
        return (await self._get(f"task.{ids.key(task_id)}", Marker))[0]

    async def mark(self, task_id: str, marker: Marker) -> Marker:
        """The marker that stands: the first that was accepted, or else the latest."""

        def change(old: Marker | None) -> Marker:
            return old if old and (old.revision or (old.origin > marker.origin and not marker.revision)) else marker

        return await self._update(f"task.{ids.key(task_id)}", Marker, change)

    async def unmark(self, task_id: str, marker: Marker) -> None:
        """Take back this marker, if it stands, for a task that never reached the run that it names."""
        void = Marker(FORMAT, marker.run, marker.origin)
        await self._update(f"task.{ids.key(task_id)}", Marker, lambda old: old if old and old != marker else void)

    async def latest_markers(self) -> AsyncGenerator[tuple[str, Marker]]:
        """Each task's key and marker, from the newest back."""
        stream, subject = self._names.index_stream, self._names.index("task.*")
        newest = await self._bus.last(stream, subject)
        end = newest.seq if newest else 0
        while end:
            start = max(0, end - _SCAN_WINDOW)
            window = []
            async with aclosing(reader.scan(self._bus, stream, subject, start, follow=False)) as found:
                async for stored in found:
                    if stored.seq > end:
                        break
                    window.append(stored)
            for stored in reversed(window):
                yield stored.subject.rpartition(".")[2], _decode(stored, Marker)
            end = start

    async def bound(self, agent: str, address: str) -> str | None:
        """The last run that was at this agent's address."""
        found, _ = await self._get(_address_name(agent, address), Address)
        return found.run if found else None

    async def bind(self, agent: str, address: str, run: str, in_place_of: str | None = None) -> str:
        """The run at this agent's address, which is `run` if there was none, or only `in_place_of`."""

        def change(old: Address | None) -> Address:
            return old if old and old.run != in_place_of else Address(FORMAT, run)

        return (await self._update(_address_name(agent, address), Address, change)).run

    async def _update(self, name: str, kind: type[T], change: Callable[[T | None], T]) -> T:
        """Compare and set. The first try assumes a new name, which saves a read for each new task."""
        old: T | None = None
        seq = 0
        while (new := change(old)) != old:
            if await self._bus.append(self._names.index(name), encode(new), seq):
                break
            old, seq = await self._get(name, kind)
        return new

    async def _get(self, name: str, kind: type[T]) -> tuple[T | None, int]:
        stored = await self._last(name)
        return (_decode(stored, kind), stored.seq) if stored else (None, 0)

    async def _last(self, name: str) -> Stored | None:
        return await self._bus.last(self._names.index_stream, self._names.index(name))


def _address_name(agent: str, address: str) -> str:
    return f"address.{agent}.{ids.key(address)}"


_decoder = cache(msgspec.json.Decoder)


def _decode(stored: Stored, kind: type[T]) -> T:
    document: T = decode_stored(stored.data, _decoder(kind), stored.subject)  # type: ignore[arg-type]
    return document
