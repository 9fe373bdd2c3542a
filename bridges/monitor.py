"""A process's health and metrics. They have a listener of their own, since the API's may face the internet."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from time import monotonic

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from headrace.bridges.hosting import Host, listening, parse_address
from headrace.client import QueueDepth
from headrace.errors import HeadraceError
from headrace.messages.base import encode

_FRESH_SECS = 1
_ASKING_SECS = 3


class Monitor:
    def __init__(self, address: str) -> None:
        self._address = parse_address(address)
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

    @asynccontextmanager
    async def serving(self, host: Host, *, queues: bool) -> AsyncIterator[str]:
        """Gives the listener's URL. With `queues`, each scrape asks the server how deep they are.

        Health fails until `host.troubles_beside` is set, which says that the actors have started.
        """
        host.troubles_beside = lambda: {"actors": "They are starting."}
        self.registry.register(gauges := _Gauges(host))

        async def health(_: web.Request) -> web.Response:
            found = host.health()
            status = 503 if found.troubles else 200
            return web.Response(body=encode(found), status=status, content_type="application/json")

        async def metrics(request: web.Request) -> web.Response:
            if queues:
                await gauges.look_at_queues()
            written, content_type = choose_encoder(request.headers.get("Accept", ""))
            return web.Response(body=written(self.registry), headers={"Content-Type": content_type})

        app = web.Application()
        app.add_routes([web.get("/health", health), web.get("/metrics", metrics)])
        async with listening(app, self._address, "--monitor") as url:
            yield url


class _Gauges(Collector):
    def __init__(self, host: Host) -> None:
        self._host = host
        self._queues: list[QueueDepth] = []
        self._looked_at = -math.inf
        self._looking = asyncio.Lock()

    async def look_at_queues(self) -> None:
        """While the server is away, the depths are left out and the rest is served."""
        async with self._looking:
            if monotonic() - self._looked_at > _FRESH_SECS:
                self._queues = []
                with suppress(TimeoutError, HeadraceError):
                    async with asyncio.timeout(_ASKING_SECS):
                        self._queues = await self._host.client.queues()
                self._looked_at = monotonic()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        healthy = not self._host.health().troubles
        yield GaugeMetricFamily("headrace_healthy", "1 while this process's health check passes.", healthy)
        depth = GaugeMetricFamily(
            "headrace_queue_depth", "Messages in the deployment's queues.", labels=("queue", "pool", "state")
        )
        for queue in self._queues:
            depth.add_metric((queue.name, queue.pool, "waiting"), queue.waiting)
            depth.add_metric((queue.name, queue.pool, "taken"), queue.taken)
        yield depth
