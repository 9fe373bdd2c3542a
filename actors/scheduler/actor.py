"""Watching the published agents. The rest of the scheduler is loaded when one of them has a schedule."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from headrace.actors.site import Site
from headrace.bus import reader
from headrace.errors import HeadraceError
from headrace.store.deployment import Deployment
from headrace.store.schedules import with_ledgers

log = logging.getLogger("headrace")

Clock = Callable[[], float]

_FIRST_RETRY_SECS = 0.5
_LAST_RETRY_SECS = 60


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
    said = {} if troubles is None else troubles

    async def watch() -> None:
        said.pop("scheduler", None)
        try:
            await _watch(deployment, clock)
        finally:
            said["scheduler"] = "It fires no schedules until its next try. Its log says why."

    task = asyncio.create_task(insist("The scheduler", watch))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def insist(who: str, work: Callable[[], Awaitable[None]]) -> None:
    """Until it returns. Whatever stops it is logged, since schedules must not end in silence."""
    secs = _FIRST_RETRY_SECS
    while True:
        try:
            return await work()
        except Exception as error:
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            log.error("%s tries again in %g s: %s", who, secs, cause, exc_info=not isinstance(cause, HeadraceError))
        await asyncio.sleep(secs)
        secs = min(2 * secs, _LAST_RETRY_SECS)


async def _watch(deployment: Deployment, clock: Clock) -> None:
    names, roster = deployment.names, None
    catalogs = reader.newest(deployment.bus, names.index_stream, names.index("agents"), 0)
    async with asyncio.TaskGroup() as group, aclosing(catalogs):
        async for _ in catalogs:
            # One that was removed may still have a firing to see to its end.
            if wanted := await _published(deployment) | await with_ledgers(deployment):
                from headrace.actors.scheduler.roster import Roster

                roster = roster or await Roster.open(deployment, clock, group)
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
