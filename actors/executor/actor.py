"""Starting an executor. Of those that share a data folder and a pool, one works and the others stand by."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager

from msgspec import structs

from headrace import subjects
from headrace.actors.calls import open_worker
from headrace.actors.executor.claims import claim_folder, opened
from headrace.actors.executor.folders import Folders
from headrace.actors.executor.inspection import require_enforcement
from headrace.actors.executor.link import Link
from headrace.actors.executor.routing import Router
from headrace.actors.executor.specs import Specs
from headrace.actors.executor.tools import Tools
from headrace.actors.site import Site
from headrace.bus.embedded.home import default_data
from headrace.bus.embedded.locks import try_lock
from headrace.errors import HeadraceError
from headrace.messages.presence import Presence
from headrace.messages.retention import Retention

log = logging.getLogger("headrace")

_WINDOW = 1 << 16
"""No limit in practice: the capacity is."""
_STANDBY_SECS = 0.1
_RETRY_SECS = 2


@asynccontextmanager
async def start(site: Site) -> AsyncIterator[None]:
    options = site.options
    folders = Folders((options.data or default_data()).resolve())
    specs = Specs(options.sandbox, folders, options.workspace, options.agent.controls if options.agent else ())
    home = folders.open()
    router, is_working = Router(site, home, folders.data), False

    async with AsyncExitStack() as stack:
        lock = stack.enter_context(opened(folders.lock(options.pools.executor), os.O_RDWR | os.O_CREAT))
        claims = stack.enter_context(ExitStack())
        stack.callback(specs.close)
        link = Link()
        stack.push_async_callback(link.close)
        tools = Tools(site, folders, specs, link, home)
        stack.push_async_callback(tools.aclose)
        worker = await stack.enter_async_context(open_worker(site, "executor", tools.perform, router=router))
        stack.callback(asyncio.create_task(router.turn_away_on_drain()).cancel)
        membership = await stack.enter_async_context(AsyncExitStack())

        def describe(plain: Presence) -> Presence:
            if is_working:
                return router.describe(plain)
            return structs.replace(plain, state="standby") if plain.state == "up" else plain

        site.announcer.details["executor"] = describe

        async def stop_everything() -> None:
            worker.stop_calls()
            await link.close()

        def claim_workspace() -> None:
            claims.close()
            if specs.in_place:
                claims.enter_context(claim_folder(specs.in_place))

        async def work() -> None:
            nonlocal is_working
            is_working = True
            await membership.aclose()  # Left from a try that failed.
            if not options.only_run:
                await membership.enter_async_context(router.peers.joined(stop_everything))
            if not options.only_run or (options.agent and options.agent.revision.config.retention != Retention()):
                await membership.enter_async_context(tools.tidier.at_work())
            await asyncio.gather(
                worker.take(subjects.ANY_EXECUTOR, window=_WINDOW, room=router.room_for_new_runs),
                worker.take(subjects.HOME_EXECUTOR, window=_WINDOW, room=router.room_for_homed_runs),
            )

        async def stand_by() -> None:
            while not try_lock(lock):
                await asyncio.sleep(_STANDBY_SECS)
            while True:
                try:
                    claim_workspace()
                    return await work()
                except HeadraceError as error:
                    log.error("The standby executor cannot take over yet. %s", error)
                await asyncio.sleep(_RETRY_SECS)

        # Two commands with one private pool are the same run twice, and must not wait for each other in silence.
        active = try_lock(lock)
        if active or options.only_run:
            claim_workspace()
        await require_enforcement(link, specs)
        if active:
            await work()
        else:
            stack.callback(asyncio.create_task(stand_by()).cancel)
        yield
