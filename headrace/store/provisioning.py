"""Making a deployment's streams and buckets before any actor needs them."""

import asyncio
from collections.abc import Iterable
from time import monotonic

from msgspec import Struct, structs

from headrace import subjects
from headrace.bus.grants import ForbiddenError
from headrace.bus.jetstream import Bus
from headrace.bus.queues import Consumer, declare
from headrace.bus.requests import RETRY_SECS, RefusedError
from headrace.bus.roles import executor_queues
from headrace.errors import SetupError
from headrace.store import streams
from headrace.store.blobs import Blobs
from headrace.store.index import Index
from headrace.subjects import Subjects

_NOT_CLUSTERED = 10074
_NO_PEERS = 10005
_FORMING_SECS = 10
_SHARED_BUCKETS = (subjects.BODIES, subjects.UPLOADS, subjects.OUTPUTS)


class Provisioned(Struct, frozen=True):
    replicas: int
    pools: list[str]
    created: list[str]
    changed: list[str]


async def provision(
    bus: Bus, root: str, pools: Iterable[str] = (), bridges: Iterable[str] = (), replicas: int | None = None
) -> Provisioned:
    """Safe to repeat. Without `replicas`, streams keep theirs and new ones get as many as the index has."""
    names = Subjects(root)
    if not bus.may(f"$JS.API.STREAM.CREATE.{names.index_stream}"):
        raise ForbiddenError("This key may not create streams. Set NATS_NKEY to the file admin.nk.")
    index = await bus.stream_info(names.index_stream)
    if index:
        names = Subjects(root, int(index["config"]["metadata"]["headrace.shards"]))
    pools = sorted({subjects.DEFAULT_POOL, *pools})
    done = Provisioned(replicas or (index["config"]["num_replicas"] if index else 1), pools, [], [])
    files = [subjects.bucket_space("executor", pool) for pool in (*pools, subjects.private_pool(""))]
    wanted = [*streams.essential(names), streams.memories(names), streams.slots(names), streams.meters(names)]
    wanted += [streams.bucket(names.stream(space)) for space in (*_SHARED_BUCKETS, *files)]
    wanted += [streams.schedules(names), *(streams.bridge(names, kind) for kind in bridges)]
    try:
        for config in wanted:
            if not await bus.stream_info(config["name"]):
                await _placed(bus, f"CREATE.{config['name']}", config | {"num_replicas": done.replicas})
                done.created.append(config["name"])
        for name in await _existing(bus, names) if replicas else ():
            config = (await bus.api(f"STREAM.INFO.{name}"))["config"]
            if config["num_replicas"] != replicas:
                _require_cluster(bus, done.replicas)
                await _placed(bus, f"UPDATE.{name}", config | {"num_replicas": replicas})
                done.changed.append(name)
    except RefusedError as error:
        if error.code not in (_NOT_CLUSTERED, _NO_PEERS):
            raise
        raise _too_few(done.replicas) from None
    for pool in pools:
        for name, lanes in executor_queues(pool).items():
            for shard in range(names.shards):
                await declare(bus, Consumer(names.run_stream(shard), name, names.entries(shard, lane=lanes)))
    # Last, so that an executor that finds its pool here finds all of it.
    layout = await Index(bus, names, Blobs(bus, names)).add_layout(pools)
    return structs.replace(done, pools=list(layout.pools))


async def _placed(bus: Bus, operation: str, config: dict[str, object]) -> None:
    """A cluster that has just formed is healthy a moment before its leader knows that every server is up."""
    until = monotonic() + _FORMING_SECS * bus.clustered
    while True:
        try:
            await bus.api(f"STREAM.{operation}", config)
            return
        except RefusedError as error:
            if error.code != _NO_PEERS or monotonic() >= until:
                raise
        await asyncio.sleep(RETRY_SECS)


async def _existing(bus: Bus, names: Subjects) -> list[str]:
    """By subject, since another root's names can start like this one's."""
    found: list[str] = []
    for subject in (f"{names.root}.>", "$O.*.M.>"):
        found += await bus.stream_names(subject)
    ours = tuple(streams.bucket_stream(names.stream(space)) for space in (*_SHARED_BUCKETS, "FILES_"))
    return [name for name in found if not name.startswith("OBJ_") or name.startswith(ours)]


def _require_cluster(bus: Bus, replicas: int) -> None:
    """A lone server of version 2.10 would take the setting and keep one copy."""
    if replicas > 1 and not bus.connection._server_info.get("cluster"):
        raise _too_few(replicas)


def _too_few(replicas: int) -> SetupError:
    return SetupError(
        f"{replicas} replicas need a cluster with {replicas} JetStream servers up. Start them, or lower --replicas."
    )
