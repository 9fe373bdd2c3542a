"""Telling a run's changes from the user's: what differs across a call is the run's, and between two it is not."""

import logging
import os
import stat
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from headrace.errors import SetupError
from headrace.sandbox_agents.tree.nodes import File, Folder, Node
from headrace.sandbox_agents.tree.scanning import Stamp, TooLargeError, is_settled, read_leaf
from headrace.snapshots.caches import Scanner
from headrace.snapshots.comparing import walk
from headrace.snapshots.layers import Content, Directory, Item, Missing
from headrace.undo.copying import Copier, content_of
from headrace.undo.heads import head
from headrace.undo.keeping import Edit, Keep, Seen, keeping

log = logging.getLogger("headrace")


class _WithoutGit(Scanner):
    def _choose(self, folder: bytes, names: list[bytes]) -> list[bytes]:
        return super()._choose(folder, [name for name in names if name != b".git"])


class Recorder:
    """For a folder that this process has claimed. Its methods block."""

    def __init__(self, data: Path, folder: str) -> None:
        self._data = data
        self._folder = os.fsencode(folder)
        self._lock = threading.Lock()
        self._calls: Counter[str] = Counter()
        self._head = ""
        self._sight: _Sight | None = None

    def note(self, run: str, calls: int) -> None:
        """`calls` is 1 before a call and -1 after it. If the folder cannot be recorded, the call goes on without."""
        with self._lock:
            were_in_call, self._calls = self._calls, self._calls + Counter({run: calls})
            try:
                with keeping(self._data) as keep:
                    self._note(keep, run, were_in_call)
            except (OSError, TooLargeError, SetupError) as error:
                self._sight, why = None, str(error).rstrip(".")
                log.warning("Run %s cannot be undone in full, since its folder cannot be recorded: %s.", run, why)
                with suppress(OSError, SetupError), keeping(self._data) as keep:
                    keep.update(keep.enrol(run, self._folder)._replace(gap=why))

    def catch_up(self, keep: Keep) -> None:
        """Record what a call did whose executor died."""
        if any(record.in_call and record.folder == self._folder for record in keep.records()):
            self._look(keep, were_in_call=())

    def _note(self, keep: Keep, run: str, were_in_call: Collection[str]) -> None:
        self._look(keep, were_in_call)
        record, now = keep.enrol(run, self._folder), head(os.fsdecode(self._folder))
        if run in were_in_call and now != self._head:
            first = record.old_head if record.new_head == self._head else self._head
            record = record._replace(old_head=first, new_head=now)
        self._head = now
        keep.update(record._replace(in_call=run in self._calls, last_head=now))

    def _look(self, keep: Keep, were_in_call: Collection[str]) -> None:
        if not (self._sight and keep.has_seen(self._folder)):  # The copies go when the folder's last run is pruned.
            self._sight = _Sight(keep, self._folder)
        changes = self._sight.changes(keep)
        for record in keep.records():
            if record.in_call and record.folder == self._folder:
                keep.add(record.run, _edits(changes, unsure=list(were_in_call) != [record.run]))
                keep.update(record._replace(in_call=record.run in self._calls))


class _Sight:
    """The folder as it was last seen. A file is read only if its stamp is new, also in a new process."""

    def __init__(self, keep: Keep, folder: bytes) -> None:
        self._folder = folder
        self._seen = keep.seen(folder)
        self._scanner = _WithoutGit(os.fsdecode(folder), self._leaf)
        self._tree: Folder | None = None

    def changes(self, keep: Keep) -> dict[bytes, tuple[Item | None, Item | None]]:
        self._copier, self._began_ns = Copier(keep), time.time_ns()
        self._read: dict[bytes, Seen | None] = {}
        tree, seen, news = self._scanner.scan(), self._seen, self._read
        found = dict.fromkeys(() if self._tree else seen) | dict(walk(self._tree, tree))
        for path, item in found.items():
            if not isinstance(item, File) and item != (seen[path].item if path in seen else None):
                news[path] = Seen(item, None) if item else None
        keep.see(self._folder, news)
        changes = {}
        for path, now in news.items():
            before = seen.pop(path, None)
            changes[path] = before.item if before else None, now.item if now else None
            if now:
                seen[path] = now
        self._tree = tree
        return changes

    def _leaf(self, inside: int, folder: bytes, name: bytes, stamp: Stamp) -> Node | None:
        if stat.S_ISLNK(stamp[0]):
            return read_leaf(inside, folder, name, stamp)
        path = folder + b"/" + name if folder else name
        if (seen := self._seen.get(path)) and seen.stamp == stamp and isinstance(item := seen.item, Content):
            return File(item.mode, item.size, item.digest)
        try:
            file = self._copier.file(inside, name, stamp)
        except FileNotFoundError:
            return None
        self._read[path] = Seen(content_of(file), stamp if is_settled(stamp, self._began_ns) else None)
        return file


def _edits(changes: dict[bytes, tuple[Item | None, Item | None]], *, unsure: bool) -> Iterator[tuple[bytes, Edit]]:
    """A folder that begins or ceases to count as a cache, or to be readable, has not gained or lost its files."""
    unseen = tuple(
        path + b"/" for path, pair in changes.items() if {type(side) for side in pair} == {Missing, Directory}
    )
    for path, pair in changes.items():
        old, new = (None if isinstance(side, Missing) else side for side in pair)
        if old != new and not (path + b"/").startswith(unseen):
            yield path, Edit(old, new, unsure)
