"""The routes about the deployment and the API itself."""

import asyncio
from importlib.metadata import version
from typing import Any

from msgspec import Struct

from headrace.bridges.http.asyncapi import asyncapi
from headrace.bridges.http.openapi import openapi
from headrace.bridges.http.routes import Caller, Routes
from headrace.client import Presence, QueueDepth
from headrace.messages.health import Health

routes = Routes("service")


class Info(Struct, frozen=True):
    """`agents` has the revision of each published agent. `principal` is the caller, if an authenticator named one."""

    version: str
    root: str
    agents: dict[str, str]
    principal: str | None


class Actors(Struct, frozen=True):
    actors: list[Presence]


class Queues(Struct, frozen=True):
    queues: list[QueueDepth]


@routes.get("/health", open=True, statuses=(200, 503))
async def read_health(caller: Caller) -> Health:
    """Learn whether this process reaches NATS, its actors take work, and its bridges reach their platforms."""
    health = caller.api.host.health()
    caller.status = 503 if health.troubles else 200
    return health


@routes.get("/info")
async def read_info(caller: Caller) -> Info:
    """Read the version, the published agents and who you are."""
    client = caller.client
    return Info(version("headrace"), client.deployment.names.root, await client.agents(), caller.principal)


@routes.get("/actors")
async def list_actors(caller: Caller) -> Actors:
    """List the actors that answer a roll call."""
    return Actors(await caller.client.actors())


@routes.get("/queues")
async def list_queues(caller: Caller) -> Queues:
    """Read how much work waits for each kind of actor and pool."""
    return Queues(await caller.client.queues())


@routes.get("/openapi.json")
async def read_openapi(caller: Caller) -> dict[str, Any]:
    """Read the OpenAPI document of this API."""
    return await asyncio.to_thread(openapi, caller.api.routes)


@routes.get("/asyncapi.json")
async def read_asyncapi(caller: Caller) -> dict[str, Any]:
    """Read the AsyncAPI document of the subjects that any NATS client can use."""
    return await asyncio.to_thread(asyncapi, caller.client.deployment.names)
