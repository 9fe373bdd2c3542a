"""One deployment's streams: made on first use, and opened by every client and actor."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from nats.aio.client import Client as Connection

from headrace import ids
from headrace.bus.connection import check_server
from headrace.bus.jetstream import Bus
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


def stream_configs(names: Subjects) -> list[dict[str, Any]]:
    def stream(name: str, subject: str, **settings: object) -> dict[str, Any]:
        return {"name": name, "subjects": [subject], "storage": "file", "discard": "new", **settings}

    return [
        # The index comes first and holds the number of shards, so that all who race to create agree on it.
        stream(names.index_stream, names.index(">"), metadata={"headrace.shards": str(names.shards)}),
        stream(names.task_stream, names.tasks, retention="workqueue"),
        stream(names.answer_stream, names.answers, retention="workqueue"),
        stream(names.result_stream, names.results),
        *(stream(names.run_stream(shard), names.entries(shard)) for shard in range(names.shards)),
    ]


@asynccontextmanager
async def open_deployment(
    connection: Connection, root: str = DEFAULT_ROOT, *, patience_secs: float | None = PATIENCE_SECS
) -> AsyncIterator[Deployment]:
    check_server(connection)
    bus = Bus(connection, PATIENCE_SECS)
    await bus.open()
    try:
        names = await _provision(bus, Subjects(ids.checked_name("the root subject", root)))
        bus.patience_secs = patience_secs
        blobs = Blobs(bus, names)
        yield Deployment(bus, names, Journal(bus, names, blobs), Index(bus, names, blobs), blobs)
    finally:
        await bus.close()


async def _provision(bus: Bus, names: Subjects) -> Subjects:
    """Create the streams that are missing. Those that exist are left as their operator set them."""
    index = await bus.stream_info(names.index_stream) or await bus.create_stream(stream_configs(names)[0])
    names = Subjects(names.root, int(index["config"]["metadata"]["headrace.shards"]))
    existing = (await bus.api("STREAM.NAMES", {"subject": f"{names.root}.>"}))["streams"] or []
    await asyncio.gather(
        *(bus.create_stream(config) for config in stream_configs(names) if config["name"] not in existing)
    )
    return names
