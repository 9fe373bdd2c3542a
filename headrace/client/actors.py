"""Who is alive, how much work waits for them, and asking some of them to drain."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

import msgspec
from nats.aio.msg import Msg

from headrace import ids, subjects
from headrace.errors import UnavailableError, UsageError
from headrace.messages.base import encode
from headrace.messages.presence import Drain, Presence
from headrace.store.deployment import Deployment

ROLL_CALL_SECS = 0.3
_DRAIN_ANSWER_SECS = 10


class QueueDepth(msgspec.Struct, frozen=True):
    name: str
    """`intake`, `answers`, `supervisor`, `timers`, a role, or the name of another consumer."""
    pool: str
    """`all` for those that have no pools."""
    waiting: int
    """Messages that no actor has had yet."""
    taken: int
    """Those that an actor works on, or has put off."""


async def roll_call(
    deployment: Deployment, wait_secs: float = ROLL_CALL_SECS, kind: str = "*", pool: str = "*"
) -> list[Presence]:
    bus, names = deployment.bus, deployment.names
    heard: dict[tuple[str, str], Presence] = {}

    async def hear(message: Msg) -> None:
        with suppress(msgspec.DecodeError):
            actor = msgspec.json.decode(message.data, type=Presence)
            # The server vouches for the subject, so no key can pass for another kind or pool.
            if message.subject == names.presence(actor.kind, actor.pool):
                heard[actor.id, actor.kind] = actor

    subscription = await bus.connection.subscribe(names.presence(kind, pool), cb=hear)
    try:
        await bus.send(names.roll_call)
        await bus.api(f"STREAM.INFO.{names.index_stream}")  # The wait starts once the server has the call.
        await asyncio.sleep(wait_secs)
    finally:
        await bus.unsubscribe(subscription)
    alive = (actor for actor in heard.values() if actor.state != "gone")
    return sorted(alive, key=lambda actor: (actor.name, actor.since, actor.kind))


async def queue_depths(deployment: Deployment) -> list[QueueDepth]:
    names = deployment.names
    streams = [names.task_stream, names.answer_stream, *map(names.run_stream, range(names.shards))]
    waiting, taken = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for consumers in await asyncio.gather(*(_consumers(deployment, stream) for stream in streams)):
        for consumer in consumers:
            name, pool, *_ = f"{consumer['name']}~all".split("~")
            # Those of a reader, or of one `headrace run`, are no queue that anyone could add actors to.
            if consumer["config"].get("durable_name") and not (subjects.is_private(pool) or ids.is_run_id(pool)):
                waiting[name, pool] += consumer["num_pending"]
                taken[name, pool] += consumer["num_ack_pending"]
    return [QueueDepth(*key, waiting[key], taken[key]) for key in sorted(waiting)]


async def drain(deployment: Deployment, name: str) -> list[Presence]:
    """Returns the actors of the processes with that name or id, once each has begun to drain."""
    alive = await roll_call(deployment)
    if not any(name in (actor.name, actor.id) for actor in alive):
        alive = await roll_call(deployment, 5 * ROLL_CALL_SECS)
    chosen = [actor for actor in alive if name in (actor.name, actor.id)]
    if not chosen:
        others = ", ".join(dict.fromkeys(actor.name for actor in alive))
        raise UsageError(f"No actor has the name or id {name!r}. Those that are up: {others or 'none'}.")
    until, unmoved = monotonic() + _DRAIN_ANSWER_SECS, chosen
    while unmoved:
        if monotonic() > until:
            raise UnavailableError(f"{name} has not begun to drain. Send SIGTERM to process {unmoved[0].pid} there.")
        for actor in unmoved:
            await deployment.bus.send(deployment.names.drain(actor.kind, actor.pool), encode(Drain(actor.id)))
        unmoved = [actor for actor in await still_up(deployment, chosen) if actor.state != "draining"]
    return chosen


async def still_up(deployment: Deployment, actors: Sequence[Presence]) -> list[Presence]:
    processes = {actor.id for actor in actors}
    return [actor for actor in await roll_call(deployment) if actor.id in processes]


async def _consumers(deployment: Deployment, stream: str) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    while True:
        page = await deployment.bus.api(f"CONSUMER.LIST.{stream}", {"offset": len(found)})
        found += page["consumers"] or ()
        if not page["consumers"] or len(found) >= page["total"]:
            return found
