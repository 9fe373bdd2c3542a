"""Working copies: before a call, making sure that the run's is the current one; after it, taking a snapshot.

Beside each copy lies a marker that says what it is a copy of. An order says what the journal has. Nothing else is
needed to decide, so any executor of the pool can take any order.
"""

import asyncio
import logging
import tarfile
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import cache
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec import structs

from headrace.actors.executor import restore_notes
from headrace.actors.executor.folders import Folders
from headrace.bus.grants import ForbiddenError
from headrace.bus.requests import RefusedError
from headrace.errors import DamagedError, SetupError
from headrace.locks import KeyedLock
from headrace.messages.base import Data, encode
from headrace.messages.entries import Call, Failed, Hooked, Located, Outcome, Returned
from headrace.messages.files import Files, Saved
from headrace.messages.revision import Workspace
from headrace.sandbox_agents.tree.scanning import ReadLeaf, TooLargeError
from headrace.snapshots import archives
from headrace.snapshots.caches import Scanner
from headrace.snapshots.reading import Shelf, Snapshot
from headrace.snapshots.restoring import remove, restore
from headrace.snapshots.saving import Saver

if TYPE_CHECKING:
    from headrace.undo.recording import Recorder

log = logging.getLogger("headrace")

T = TypeVar("T")
Action = Callable[[], Awaitable[object]]

_MAX_SAVERS = 256
_MAX_SAVER_ENTRIES = 400_000


class _Marker(Data, frozen=True):
    """It is never synced. Nor are the files, so after a reboot neither is believed."""

    boot: str
    saved: Saved
    made_at: int
    """The serial of the last restore. Until an order has that, the journal has not heard of it."""

    def is_copy_of(self, files: Files) -> bool:
        ours = self.saved
        if files.copy == ours.files.copy:
            return files.serial <= ours.files.serial
        return ours.replaces is not None and ours.replaces.continues(files)


class _Stoppable:
    """A part of shielded work that needs no thread, and so can end with its call. The rest of that work then does."""

    def __init__(self, action: Action) -> None:
        self._action = action
        self._running: asyncio.Future[object] | None = None
        self._is_stopped = False

    async def __call__(self) -> None:
        if self._is_stopped:
            raise asyncio.CancelledError
        self._running = asyncio.ensure_future(self._action())
        await self._running

    def stop(self) -> None:
        self._is_stopped = True
        if self._running:
            self._running.cancel()


class Copies:
    def __init__(self, folders: Folders, shelf: Shelf, undoable: bool = True, leaf: ReadLeaf | None = None) -> None:
        self._folders = folders
        self._shelf = shelf
        self._undoable = undoable
        self._leaf = leaf
        self._recorder: Recorder | None = None
        self._lock = KeyedLock()
        self._savers: OrderedDict[str, Saver] = OrderedDict()
        self._unwritten: dict[str, _Marker] = {}
        """Markers for which the disk had no room. Without them, its outdated one leads to a restore."""

    async def around(
        self,
        run: str,
        order: Call,
        workspace: Workspace,
        end_jobs: Action,
        perform: Callable[[], Awaitable[Outcome]],
        clone: Action | None = None,
    ) -> Outcome:
        """`perform` on the files that the order names. A call that is safe to replay changes none."""
        in_place, files = workspace.in_place is not None, workspace.files
        try:
            if in_place:
                await self._alone(run, lambda: self._make_private(run))
            else:
                changes, cloning = not order.replay_safe, _Stoppable(clone) if clone else None
                try:
                    marker = await self._alone(run, lambda: self._ready(run, workspace, changes, end_jobs, cloning))
                finally:
                    if cloning:
                        cloning.stop()
        except (OSError, tarfile.TarError, DamagedError, SetupError) as error:
            return Failed(order.call, "workspace_failed", f"The run's workspace could not be made: {error}")
        if in_place:
            return await self._recorded(run, order, workspace, perform)
        outcome = await perform()
        if not isinstance(outcome, Returned | Hooked | Located):
            return outcome
        if not order.replay_safe:
            marker = await self._alone(run, lambda: self._save(run, self._marker(run) or marker))
        if marker.saved.files.continues(files):
            return outcome
        return structs.replace(
            outcome, saved=marker.saved if files.serial < marker.made_at else Saved(marker.saved.files)
        )

    def generation(self, run: str) -> str:
        """It changes whenever the run's files are made or restored here. What was built from them is then in doubt."""
        marker = self._marker(run)
        return f"{marker.saved.files.copy}-{marker.made_at}" if marker else ""

    async def _alone(self, run: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """A thread cannot be stopped, so the work goes on when its call is cancelled, and keeps the lock."""

        async def locked() -> T:
            async with self._lock(run):
                return await work()

        return await asyncio.shield(locked())

    async def _recorded(
        self, run: str, order: Call, workspace: Workspace, perform: Callable[[], Awaitable[Outcome]]
    ) -> Outcome:
        """`setup` comes with the first call, whatever that is."""
        sets_up = workspace.policy.setup and not self._recorder
        if not self._undoable or (order.replay_safe and not sets_up):
            return await perform()
        from headrace.undo.recording import Recorder

        recorder = self._recorder = self._recorder or Recorder(self._folders.data, str(workspace.in_place))
        try:
            await self._alone(run, lambda: asyncio.to_thread(recorder.note, run, 1))
            return await perform()
        finally:
            await self._alone(run, lambda: asyncio.to_thread(recorder.note, run, -1))

    async def _make_private(self, run: str) -> None:
        if not self._folders.private(run).exists():
            await asyncio.to_thread(self._folders.make_private, run, as_user=True)

    async def _ready(
        self, run: str, workspace: Workspace, changes: bool, end_jobs: Action, clone: Action | None
    ) -> _Marker:
        files, marker = workspace.files, self._marker(run)
        if not (marker and marker.is_copy_of(files) and self._folders.has(run)):
            marker = None
        if not (marker and marker.boot == _boot() and files.resets <= marker.saved.files.resets):
            if files != Files() or self._folders.has(run):
                await end_jobs()
            marker = await self._renew(run, workspace, marker, clone)
        if changes:
            await self._saver(run, marker.saved.files)
        return marker

    async def _renew(self, run: str, workspace: Workspace, ours: _Marker | None, clone: Action | None) -> _Marker:
        """`ours` is set if the copy here is the run's own, and only has to go back."""
        files, folders = workspace.files, self._folders
        serial = max(files.serial, ours.saved.files.serial if ours else 0) + 1
        from_seed = files.snapshot is None and (files.copy is None or files.unsaved is not None)
        copy = ours.saved.files.copy if ours else token_hex(6)
        made = Files(files.snapshot, files.space, copy, serial, files.resets)
        replaces = ours.saved.replaces if ours else files
        if ours and files.unsaved:
            saved = Saved(structs.replace(made, unsaved=files.unsaved), replaces, restored=restore_notes.LEFT_AS_IS)
            return self._mark(run, _Marker(_boot(), saved, serial))

        snapshot = await self._load(files)
        seed = await self._shelf.blobs.get(self._shelf.space, workspace.seed) if from_seed and workspace.seed else None
        start = workspace.start if from_seed else None
        self._savers.pop(run, None)
        self._unwritten.pop(run, None)
        folders.marker(run).unlink(missing_ok=True)
        scanner, kept = self._scanner(run), set[bytes]()

        def prepare() -> None:
            if not ours:
                remove(folders.private(run))
                folders.make_private(run, as_user=False)
            if from_seed:
                remove(folders.workspace(run))
                folders.make_workspace(run, None if start else seed)

        await asyncio.to_thread(prepare)
        if start:
            if start.repository and clone:
                await clone()
            own = [await self._shelf.blobs.get(self._shelf.space, name) for name in start.blobs]
            for archive in filter(None, (*own, seed)):  # `context/` only adds what the task's files lack.
                await asyncio.to_thread(archives.unpack, archive, folders.workspace(run))
        if not from_seed:
            kept = await restore(self._shelf_of(files), snapshot.items, scanner, keep_unstored=ours is not None)
        note = restore_notes.restored(snapshot, kept, files, same_copy=ours is not None) if files != Files() else ""
        marker = _Marker(_boot(), Saved(made, replaces, restored=note), serial)
        if seed or start:
            marker = await self._save(run, marker, shared=not start)
            return self._mark(
                run, structs.replace(marker, saved=structs.replace(marker.saved, start=marker.saved.files.snapshot))
            )
        if files.space == self._shelf.space or not files.snapshot:
            self._keep(run, await asyncio.to_thread(Saver, scanner, self._shelf, snapshot))
        return self._mark(run, marker)

    async def _save(self, run: str, marker: _Marker, *, shared: bool = False) -> _Marker:
        before = marker.saved.files
        try:
            snapshot = await (await self._saver(run, before)).save(shared=shared)
            after = structs.replace(
                before, snapshot=snapshot, space=self._shelf.space if snapshot else "", unsaved=None
            )
        except (TooLargeError, OSError, RefusedError) as error:
            after = structs.replace(before, unsaved=(getattr(error, "strerror", None) or str(error)).rstrip("."))
        if after == before:
            return marker
        if after.unsaved:
            log.warning("The workspace of run %s cannot be saved: %s.", run, after.unsaved)
        saved = structs.replace(marker.saved, files=structs.replace(after, serial=after.serial + 1))
        marker = structs.replace(marker, saved=saved)
        try:
            self._mark(run, marker)
        except OSError:
            self._unwritten[run] = marker
        return marker

    async def _saver(self, run: str, files: Files) -> Saver:
        saver = self._savers.pop(run, None)
        if saver is None or saver.snapshot.name != files.snapshot:
            snapshot = Snapshot()
            # If it is damaged or in another pool's bucket, the files are stored anew.
            with suppress(DamagedError):
                if files.space == self._shelf.space:
                    snapshot = await self._shelf.load(files.snapshot)
            saver = await asyncio.to_thread(Saver, self._scanner(run), self._shelf, snapshot)
        return self._keep(run, saver)

    def _scanner(self, run: str) -> Scanner:
        return Scanner(str(self._folders.workspace(run)), self._leaf)

    def _keep(self, run: str, saver: Saver) -> Saver:
        entries = sum(len(each.snapshot.items) for each in self._savers.values())
        while len(self._savers) >= _MAX_SAVERS or entries > _MAX_SAVER_ENTRIES:
            self._savers.popitem(last=False)
            entries = sum(len(each.snapshot.items) for each in self._savers.values())
        self._savers[run] = saver
        return saver

    async def _load(self, files: Files) -> Snapshot:
        try:
            return await self._shelf_of(files).load(files.snapshot)
        except ForbiddenError:
            raise DamagedError(
                f"Its files are in the bucket {files.space}, which this executor's key cannot read. "
                "Give the agent its former pool again."
            ) from None

    def _shelf_of(self, files: Files) -> Shelf:
        return Shelf(self._shelf.blobs, files.space)

    def _marker(self, run: str) -> _Marker | None:
        if run in self._unwritten:
            return self._unwritten[run]
        return _read_marker(self._folders, run)

    def _mark(self, run: str, marker: _Marker) -> _Marker:
        draft = self._folders.marker(run).with_suffix(".draft")
        draft.write_bytes(encode(marker))
        draft.replace(self._folders.marker(run))
        self._unwritten.pop(run, None)
        return marker


def saved_here(folders: Folders, run: str) -> Files | None:
    """What the run's workspace in this data folder is a copy of."""
    return marker.saved.files if (marker := _read_marker(folders, run)) else None


def _read_marker(folders: Folders, run: str) -> _Marker | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(folders.marker(run).read_bytes(), type=_Marker)
    return None


@cache
def _boot() -> str:
    """Where the kernel does not say, each start of the executor counts as a reboot."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return token_hex(8)
