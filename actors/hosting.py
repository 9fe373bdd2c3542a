"""Hosting actors in a process, with no flags and no signal handlers."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module

from nats.aio.client import Client as Connection

from headrace import telemetry
from headrace.actors.presence import Announcer
from headrace.actors.runs import Runs
from headrace.actors.site import Options, Site
from headrace.bus.driver import Driver
from headrace.errors import UsageError
from headrace.store.deployment import Deployment, open_deployment
from headrace.subjects import ROLES

KINDS = ("supervisor", "model", "executor", "host", "scheduler", "recorder")
"""Each is a module here with a `start(site)`, imported only by a process that hosts it."""


class Actors:
    """Actors that are taking work."""

    def __init__(self, site: Site) -> None:
        self.deployment = site.deployment
        self._driver = site.driver
        self._asked_to_drain = site.announcer.asked_to_drain
        self._announcer = site.announcer
        self._troubles = site.troubles

    def announce_troubles(self, troubles: Mapping[str, str]) -> None:
        """Answer each roll call with what this mapping then has for the kinds beside the actors."""
        self._announcer.troubles = troubles

    def troubles(self) -> dict[str, str]:
        """Why some of them take no work, by the name of the queue or actor. Empty while all is well."""
        unable = [kind for kind in self._announcer.details if self._announcer.describe(kind).trouble]
        troubles = dict.fromkeys(unable, "It takes no new runs. `headrace actors` says why.")
        return troubles | self._troubles | self._driver.troubles()

    async def watch(self) -> None:
        """Return when `headrace actors drain` asks for it, or raise when the actors can no longer take work."""
        endings = [asyncio.ensure_future(self._driver.watch()), asyncio.ensure_future(self._asked_to_drain.wait())]
        try:
            done, _ = await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for ending in endings:
                ending.cancel()

    async def drain(self, secs: float) -> None:
        """Stop before the block ends, with another limit than `drain_secs`."""
        await self._driver.drain(secs)


def checked_kinds(kinds: Iterable[str]) -> list[str]:
    kinds = list(dict.fromkeys(kinds))
    for kind in kinds:
        if kind not in KINDS:
            raise UsageError(f"There is no actor {kind!r}. The actors are: {', '.join(KINDS)}.")
    return kinds


@asynccontextmanager
async def serve(
    connection: Connection, options: Options | None = None, kinds: Iterable[str] = KINDS, *, beside: Iterable[str] = ()
) -> AsyncIterator[Actors]:
    """Run actors for the length of the block, then drain them. The connection stays open.

    `beside` are the other kinds that this process hosts, which are announced with these.
    """
    options = options or Options()
    kinds = checked_kinds(kinds)
    observer = telemetry.observer(options.metrics)
    modules = [import_module(f"headrace.actors.{kind}") for kind in kinds]
    pools = {kind: options.pools.of(kind) if kind in ROLES else "all" for kind in (*kinds, *beside)}
    async with AsyncExitStack() as stack:
        deployment = await stack.enter_async_context(open_deployment(connection, options.root, patience_secs=None))
        for kind, pool in pools.items():  # On another role's key, an actor would take work that it cannot finish.
            deployment.bus.require(deployment.names.presence(kind, pool))
        driver = Driver(deployment.bus, options.lease_secs)
        announcer = Announcer(deployment, options.name, pools, driver.draining)
        after = await _before(deployment, options.only_run)
        site = Site(deployment, driver, Runs(deployment), options, announcer, after, observer)
        try:
            for module in modules:
                await stack.enter_async_context(module.start(site))
            if not options.only_run:
                await stack.enter_async_context(announcer.listening())
            await driver.start()
            yield Actors(site)
        finally:
            await driver.drain(options.drain_secs)


async def _before(deployment: Deployment, run: str | None) -> int:
    if run is None:
        return 0
    # In this order, since the run may begin between the two.
    info = await deployment.bus.api(f"STREAM.INFO.{deployment.names.run_stream(deployment.names.shard(run))}")
    first = await deployment.journal.first(run, ">")
    return first.seq - 1 if first else int(info["state"]["last_seq"])
