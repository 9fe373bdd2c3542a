"""Hosting actors in a process, with no flags and no signal handlers."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module

from nats.aio.client import Client as Connection

from headrace.actors.runs import Runs
from headrace.actors.site import Options, Site
from headrace.bus.driver import Driver
from headrace.errors import UsageError
from headrace.store.deployment import Deployment, open_deployment

KINDS = ("supervisor", "model", "executor", "host", "recorder")
"""Each is a module here with a `start(site)`, imported only by a process that hosts it."""


class Actors:
    """Actors that are taking work."""

    def __init__(self, site: Site) -> None:
        self.deployment = site.deployment
        self._driver = site.driver

    async def watch(self) -> None:
        """Wait for ever, or raise when the actors can no longer take work."""
        await self._driver.watch()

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
    connection: Connection, options: Options | None = None, kinds: Iterable[str] = KINDS
) -> AsyncIterator[Actors]:
    """Run actors for the length of the block, then drain them. The connection stays open."""
    options = options or Options()
    modules = [import_module(f"headrace.actors.{kind}") for kind in checked_kinds(kinds)]
    async with AsyncExitStack() as stack:
        deployment = await stack.enter_async_context(open_deployment(connection, options.root, patience_secs=None))
        driver = Driver(deployment.bus, options.lease_secs)
        site = Site(deployment, driver, Runs(deployment), options, await _before(deployment, options.only_run))
        try:
            for module in modules:
                await stack.enter_async_context(module.start(site))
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
