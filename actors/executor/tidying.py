"""Deleting the working files of runs that have released them, or were pruned.

The executor asks after each run that it has files of. So it needs no message, and misses nothing while it is down.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from secrets import token_hex

from nats.aio.msg import Msg

from headrace import ids, subjects
from headrace.actors.executor.copies import saved_here
from headrace.actors.executor.folders import Folders
from headrace.actors.executor.holds import if_unused
from headrace.actors.executor.setup_cache import SetupCache
from headrace.errors import HeadraceError, UnavailableError
from headrace.messages.retention import Pruned, Release
from headrace.sandbox_agents.tree.scanning import TooLargeError
from headrace.snapshots.caches import Scanner
from headrace.snapshots.comparing import CACHE, same, walk
from headrace.snapshots.layers import Missing
from headrace.snapshots.reading import Shelf
from headrace.snapshots.restoring import remove
from headrace.store.deployment import Deployment

log = logging.getLogger("headrace")

ROUND_SECS = 60.0
_LONGEST_SECS = 24 * 3600
_BACKOFF = 0.1
"""The share of a run's time without news that passes before the next look."""

EndJobs = Callable[[str], Awaitable[object]]


class Tidier:
    def __init__(self, deployment: Deployment, folders: Folders, end_jobs: EndJobs | None = None) -> None:
        self._deployment = deployment
        self._folders = folders
        self._end_jobs = end_jobs
        self._trash = folders.data / "trash"
        self._looks: dict[str, tuple[float, float]] = {}
        """By run: since when there is no news, and when to look next."""
        self._hurried = asyncio.Event()

    def used(self, run: str) -> None:
        self._looks.pop(run, None)

    @asynccontextmanager
    async def at_work(self) -> AsyncIterator[None]:
        async def on_prune(_: Msg) -> None:
            self._hurried.set()

        bus = self._deployment.bus
        prunes = await bus.connection.subscribe(self._deployment.names.pruned, cb=on_prune)
        rounds = asyncio.create_task(self._rounds())
        try:
            yield
        finally:
            rounds.cancel()
            await asyncio.wait([rounds])
            await bus.unsubscribe(prunes)

    async def round(self) -> None:
        runs = await asyncio.to_thread(self._runs)
        self._looks = {run: look for run, look in self._looks.items() if run in runs}
        ripe: dict[str, Release | Pruned] = {}
        for run in runs:
            since, due = self._looks.get(run, (now := time.time(), now))
            if due <= time.time():
                with _excused(run):
                    fate = await self._fate(run)
                    if fate and (due := _due(fate)) <= time.time():
                        ripe[run] = fate
                pause = min((time.time() - since) * _BACKOFF, _LONGEST_SECS)
                self._looks[run] = since, min(due if due > time.time() else math.inf, time.time() + pause)
        if pruned := [run for run, fate in ripe.items() if isinstance(fate, Pruned)]:
            from headrace.undo.keeping import forget

            await asyncio.to_thread(forget, self._folders.data, pruned)
        for run, ripe_fate in ripe.items():
            with _excused(run):
                await self._discard(run, ripe_fate)
        await asyncio.to_thread(self._empty_trash)
        await asyncio.to_thread(SetupCache(self._folders.data).evict)

    async def _rounds(self) -> None:
        while True:
            try:
                await self.round()
            except (HeadraceError, OSError) as error:
                log.warning("The data folder cannot be tidied: %s", error)
            with suppress(TimeoutError):
                async with asyncio.timeout(ROUND_SECS):
                    await self._hurried.wait()
                self._hurried.clear()
                self._looks.clear()

    async def _discard(self, run: str, fate: Release | Pruned) -> None:
        with if_unused(self._folders, run) as is_unused:
            if not is_unused or await self._fate(run) != fate:  # A call may have come and gone.
                self.used(run)
                return
            if self._end_jobs:
                await self._end_jobs(run)
            if isinstance(fate, Release) and (lack := await self._unstored(run, fate)):
                log.info("The files of run %s stay until it is pruned, since %s.", run, lack)
                return
            self._trash.mkdir(mode=0o700, exist_ok=True)
            for path in self._folders.of_run(run):
                with suppress(FileNotFoundError):
                    _move(path, self._trash / token_hex(8))

    async def _fate(self, run: str) -> Release | Pruned | None:
        entry = await self._deployment.journal.last(run, subjects.FATE_LANE)
        return entry.body if entry and isinstance(entry.body, Release | Pruned) else None

    async def _unstored(self, run: str, release: Release) -> str | None:
        """Why deleting the copy here would lose files."""
        files, folder = saved_here(self._folders, run), self._folders.workspace(run)
        if files is None or not folder.is_dir():
            return None  # It was never finished, or is half deleted.
        is_current = files.copy == release.copy
        if files.unsaved or (is_current and release.unsaved):
            return "they could not be saved"
        if not is_current or files.resets < release.resets:
            return None  # The next call would replace it in any case.
        items = (await Shelf(self._deployment.blobs, files.space).load(files.snapshot)).items
        if any(isinstance(item, Missing) and item != CACHE for item in items.values()):
            return "some cannot be put in a snapshot"
        try:
            found = await asyncio.to_thread(lambda: dict(walk(None, Scanner(str(folder)).scan())))
        except TooLargeError:
            return "they have grown beyond what a snapshot holds"
        changed = any(now != CACHE and not same(now, items.get(path)) for path, now in found.items())
        return "they have changed after its last snapshot" if changed else None

    def _runs(self) -> set[str]:
        folders = (path.parent for path in self._folders.of_run("any"))
        names = (path.name for folder in folders if folder.is_dir() for path in folder.iterdir())
        return set(filter(ids.is_run_id, names))

    def _empty_trash(self) -> None:
        for path in self._trash.iterdir() if self._trash.is_dir() else ():
            remove(path)


async def tidy_folder(deployment: Deployment, data: Path) -> None:
    """Once, for a data folder that may have no executor, as that of `headrace run`."""
    await Tidier(deployment, Folders(data)).round()


@contextmanager
def _excused(run: str) -> Iterator[None]:
    try:
        yield
    except UnavailableError:
        raise
    except (HeadraceError, OSError) as error:
        log.warning("The files of run %s stay for now: %s", run, error)


def _due(fate: Release | Pruned) -> float:
    return 0 if isinstance(fate, Pruned) else fate.at or math.inf


def _move(path: Path, to: Path) -> None:
    if not path.is_symlink() and path.is_dir():
        path.chmod(0o700)  # A folder must be writable to get another parent.
    path.rename(to)
