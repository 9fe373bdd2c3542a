"""One deployment's streams: made on first use, and opened by every client and actor."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from nats.aio.client import Client as Connection

from headrace import ids
from headrace.bus.connection import check_server
from headrace.bus.jetstream import Bus
from headrace.store import streams
from headrace.store.blobs import Blobs
from headrace.store.index import Index
from headrace.store.journal import Journal
from headrace.subjects import DEFAULT_ROOT, Subjects

PATIENCE_SECS = 10.0
"""How long a client waits for a server that went away. Actors wait for ever."""


@dataclass(frozen=True, slots=True)
class Deployment:
    bus: Bus
    names: Subjects
    journal: Journal
    index: Index
    blobs: Blobs


@asynccontextmanager
async def open_bus(connection: Connection) -> AsyncIterator[Bus]:
    check_server(connection)
    bus = Bus(connection, PATIENCE_SECS)
    try:
        await bus.open()
        yield bus
    finally:
        await bus.close()


@asynccontextmanager
async def open_deployment(
    connection: Connection, root: str = DEFAULT_ROOT, *, patience_secs: float | None = PATIENCE_SECS
) -> AsyncIterator[Deployment]:
    async with open_bus(connection) as bus:
        names = await _complete(bus, Subjects(ids.checked_name("the root subject", root)))
        bus.patience_secs = patience_secs
        blobs = Blobs(bus, names)
        yield Deployment(bus, names, Journal(bus, names, blobs), Index(bus, names, blobs), blobs)


async def _complete(bus: Bus, names: Subjects) -> Subjects:
    """Create the streams that are missing. Those that exist are left as their operator set them."""
    index = await bus.stream_info(names.index_stream) or await bus.create_stream(streams.essential(names)[0])
    names = Subjects(names.root, int(index["config"]["metadata"]["headrace.shards"]))
    bus.replicas = index["config"]["num_replicas"]
    existing = (await bus.api("STREAM.NAMES", {"subject": f"{names.root}.>"}))["streams"] or []
    await asyncio.gather(
        *(bus.create_stream(config) for config in streams.essential(names) if config["name"] not in existing)
    )
    return names
