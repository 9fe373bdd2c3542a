"""Which executor serves an order. Nothing here is needed for safety: the claim on the call's lane gives that.

All executors of a pool pull from the same two consumers. Whoever gets an order serves it, or passes it on:

- An order for a run with no home is served by whoever pulled it, and is pulled only while there is capacity.
- Any other goes to the run's home, and waits there for capacity.
- If the home is gone, drains or has lost its data folder, the order goes to the run's heir. A run in place has none.
- An order that a live executor has claimed goes back to that one, whatever became of its lease.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec import structs

from headrace import ids
from headrace.actors.executor.capacity import Capacity
from headrace.actors.executor.folders import Folders
from headrace.actors.executor.peers import Peers
from headrace.actors.executor.roster import heirs
from headrace.actors.site import Site
from headrace.bus.queues import Delivery, NotYet
from headrace.errors import DamagedError
from headrace.messages.entries import CallHook, CallTool, Entry, Locate
from headrace.messages.presence import Presence
from headrace.messages.revision import Workspace
from headrace.store.room import disk_shortage

log = logging.getLogger("headrace")

_NEW_RUNS_A_PULL = 8
"""Few, since each shard has a pull standing, and what comes beyond the capacity must be handed back."""
_ORDERS_A_PULL = 64


class Router:
    def __init__(self, site: Site, home: str, data: Path) -> None:
        self.home = home
        self.name = None if site.options.only_run else site.announcer.name
        self.capacity = Capacity(site.options.capacity)
        self.peers = Peers(site, home, self._accepts)
        self._site = site
        self._data = data
        self._locks = Folders(data).lock(site.options.pools.executor).parent
        self._draining = site.driver.draining
        self._trouble = None if site.options.only_run else self._look_at_disk()

    def describe(self, plain: Presence) -> Presence:
        """This is asked at each beat, which is also how often the disk is looked at."""
        self._trouble = self._look_at_disk()
        busy, runs = self.capacity.busy, self.capacity.runs
        return structs.replace(plain, home=self.home, busy=busy, capacity=runs, trouble=self._trouble)

    def room_for_new_runs(self) -> int:
        return 0 if self._draining.is_set() or self._trouble else min(self.capacity.free, _NEW_RUNS_A_PULL)

    def room_for_homed_runs(self) -> int:
        """Also during a drain, for as long as there is running code that might make a call."""
        return 0 if self._draining.is_set() and not self.capacity.busy else _ORDERS_A_PULL

    async def turn_away_on_drain(self) -> None:
        await self._draining.wait()
        self.capacity.turn_away()

    @asynccontextmanager
    async def serving(self, delivery: Delivery, entry: Entry) -> AsyncIterator[None]:
        """The block runs if the order is this executor's to serve. Otherwise this raises `NotYet`."""
        run, workspace = _files(entry)
        home = workspace.home
        if home is None and not (self.room_for_new_runs() or self.capacity.has(run)):
            raise NotYet(0)
        if home not in (None, self.home) and not delivery.adopted:
            await self.leave_to(home, delivery, entry)
            await self._bequeath(delivery, entry)
        if not (self._accepts(run) and await self.capacity.enter(run)):
            if self._is_leaving():
                await self._bequeath(delivery, entry)
            raise NotYet(self.peers.beat_secs)
        try:
            yield
        finally:
            was_full = not self.capacity.free
            self.capacity.leave(run)
            if was_full and self.capacity.free:
                await self._site.driver.pull()

    async def leave_to(self, home: str | None, delivery: Delivery, entry: Entry) -> None:
        """Raise `NotYet` if the executor on that data folder is another, is alive, and takes the order."""
        # The pool of a `headrace run` command has no other executor.
        if not home or home == self.home or self._site.options.only_run:
            return
        if await self.peers.offer(home, delivery, _files(entry)[0]):
            raise NotYet(self._site.options.lease_secs)  # This renews the lease, which is now the other's to keep.

    async def _bequeath(self, delivery: Delivery, entry: Entry) -> None:
        """Returns if no other executor comes before this one."""
        run, workspace = _files(entry)
        if workspace.in_place is not None:
            if workspace.home != self.home:
                log.warning("Run %s works in place, and waits for the host and the --data that it began with.", run)
            raise NotYet(self._site.options.lease_secs * 2)
        if self.capacity.has(run) or self._site.options.only_run:
            return
        for heir in heirs(run, [*self.peers.roster.peers, self._site.announcer.describe("executor")]):
            if heir.home == self.home:
                return
            await self.leave_to(heir.home, delivery, entry)

    def _look_at_disk(self) -> str | None:
        try:
            self._locks.stat()
            return disk_shortage(self._data)
        except OSError as error:
            return f"The data folder {self._data} cannot be used: {error.strerror}. Restart the executor."

    def _is_leaving(self) -> bool:
        """The private pool of a `headrace run` command has nobody to leave a run to."""
        return self._draining.is_set() or not (self._locks.is_dir() or self._site.options.only_run)

    def _accepts(self, run: str) -> bool:
        return self.capacity.has(run) or not self._is_leaving()


def _files(entry: Entry) -> tuple[str, Workspace]:
    """The run whose files the order is about, which for a reviewer is not its own."""
    order = entry.body
    workspace = (order.workspace if isinstance(order, CallTool | CallHook | Locate) else None) or Workspace()
    run = workspace.of_run or entry.run
    if not ids.is_run_id(run):  # It names a folder.
        raise DamagedError(f"Entry {entry.seq} of run {entry.run} names {run[:40]!r}, which is not a run.")
    return run, workspace
