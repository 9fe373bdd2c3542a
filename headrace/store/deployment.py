"""One deployment's streams: made on first use, and opened by every client and actor."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from nats.aio.client import Client as Connection

from headrace import ids
from headrace.bus.connection import check_server
from headrace.bus.grants import ForbiddenError
from headrace.bus.jetstream import Bus
from headrace.errors import SetupError, UnavailableError
from headrace.store import streams
from headrace.store.blobs import Blobs
from headrace.store.index import Index
from headrace.store.journal import Journal
from headrace.subjects import DEFAULT_ROOT, Subjects

PATIENCE_SECS = 10.0
"""How long a client waits for a server that went away. Actors wait for ever."""
_LOOK_UP_SECS = 0.5
_ELECTION_SECS = 4
"""An index that was never made answers as one that has no leader does."""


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
        names = Subjects(ids.checked_name("the root subject", root))
        if bus.grants and bus.grants.key and bus.grants.root != root:
            raise ForbiddenError(
                f"The key `{bus.grants.key}` is for another deployment. Give --root {bus.grants.root}."
            )
        asks_jetstream = bus.may(f"$JS.API.STREAM.INFO.{names.index_stream}")
        names = await (_complete if asks_jetstream else _look_up)(bus, names)
        bus.patience_secs = patience_secs
        blobs = Blobs(bus, names)
        yield Deployment(bus, names, Journal(bus, names, blobs), Index(bus, names, blobs), blobs)


async def _complete(bus: Bus, names: Subjects) -> Subjects:
    """Create the streams that are missing. Those that exist are left as their operator set them."""
    index = await bus.stream_info(names.index_stream) or await bus.create_stream(streams.essential(names)[0])
    names = Subjects(names.root, int(index["config"]["metadata"]["headrace.shards"]))
    bus.replicas = index["config"]["num_replicas"]
    existing = await bus.stream_names(f"{names.root}.>")
    await asyncio.gather(
        *(bus.create_stream(config) for config in streams.essential(names) if config["name"] not in existing)
    )
    return names


async def _look_up(bus: Bus, names: Subjects) -> Subjects:
    """For a key that has only what was provisioned."""
    role, _, pool = (bus.grants.key if bus.grants else "").partition("-")
    fix = "Run `headrace provision" + (f" --pool {pool}" if role == "executor" else "") + "` with the admin key."
    bus.patience_secs = _ELECTION_SECS if bus.clustered else _LOOK_UP_SECS
    try:
        layout = await Index(bus, names, Blobs(bus, names)).layout()
    except UnavailableError:
        raise UnavailableError(
            f"The deployment's index does not answer. {fix} If this key is new, reload the server once more."
        ) from None
    if layout is None or (role == "executor" and pool not in layout.pools):
        raise SetupError(f"{f'The pool {pool}' if layout else 'The deployment'} is not provisioned. {fix}")
    return Subjects(names.root, layout.shards)
