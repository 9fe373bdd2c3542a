"""Watching the published agents. The rest of the scheduler is loaded when one of them has a schedule."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial

from headrace.actors.scheduler.tries import Tries
from headrace.actors.site import Site
from headrace.bus import reader
from headrace.errors import HeadraceError
from headrace.store.deployment import Deployment
from headrace.store.schedules import with_ledgers

log = logging.getLogger("headrace")

Clock = Callable[[], float]

_WHOLE = "The scheduler"


@asynccontextmanager
async def start(site: Site) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        if not site.options.only_run:
            await stack.enter_async_context(running(site.deployment, troubles=site.troubles))
        yield


@asynccontextmanager
async def running(
    deployment: Deployment, clock: Clock = time.time, troubles: dict[str, str] | None = None
) -> AsyncIterator[None]:
    """It may be stopped at any point, so it has nothing to drain."""
    tries = Tries({} if troubles is None else troubles)
    task = asyncio.create_task(tries.insist(_WHOLE, partial(_watch, deployment, clock, tries)))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _watch(deployment: Deployment, clock: Clock, tries: Tries) -> None:
    tries.mended(_WHOLE)
    names, roster = deployment.names, None
    catalogs = reader.newest(deployment.bus, names.index_stream, names.index("agents"), 0)
    async with asyncio.TaskGroup() as group, aclosing(catalogs):
        async for _ in catalogs:
            # One that was removed may still have a firing to see to its end.
            if wanted := await _published(deployment) | await with_ledgers(deployment):
                from headrace.actors.scheduler.roster import Roster

                roster = roster or await Roster.open(deployment, clock, group, tries)
                roster.tend(wanted)


async def _published(deployment: Deployment) -> set[tuple[str, str]]:
    found: set[tuple[str, str]] = set()
    for agent, revision_id in (await deployment.index.agents()).items():
        try:
            revision = await deployment.index.revision(revision_id)
            found.update((agent, schedule.name) for schedule in revision.config.schedules)
        except HeadraceError as error:
            log.error("This scheduler fires no schedule of %s: %s", agent, error)
    return found
