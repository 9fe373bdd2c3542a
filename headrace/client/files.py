"""A run's files, read from its snapshots on any host. No executor needs to be up."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal

from msgspec import Struct

from headrace.errors import UsageError
from headrace.messages.history import Step
from headrace.snapshots import patches
from headrace.snapshots.layers import Content, Directory, Item, Missing, Symlink
from headrace.snapshots.reading import Shelf, Snapshot, shown
from headrace.store.deployment import Deployment
from headrace.store.forks import past

MAX_READ_BYTES = 256 << 20
MAX_PATCHED_BYTES = 32 << 20
"""For both sides of all the patches of one diff."""

_SAID_CHARS = 200
_GIT = b".git"

Read = Callable[[Sequence[Content]], Awaitable[list[bytes]]]


class FileInfo(Struct, frozen=True):
    path: str
    """Bytes that are not UTF-8 are written like `\\xe9`. The other methods take a path in that form too."""
    kind: Literal["file", "folder", "link", "missing"]
    """A `missing` one was in the workspace, and is not stored."""
    mode: int = 0
    size: int = 0
    digest: str | None = None
    """A file's BLAKE3 hash."""
    target: str | None = None
    why: str | None = None
    """For a missing one."""


class Change(Struct, frozen=True):
    path: str
    old: FileInfo | None
    new: FileInfo | None
    patch: str
    """As `git diff` writes it. A file that is binary or too large gets one line that says so."""


class StepInfo(Struct, frozen=True):
    step: int
    changed: bool
    """Whether its snapshot differs from that of the step before."""
    said: str
    """The start of the model's calls, or of its answer."""


class Export(Struct, frozen=True):
    folder: str
    files: int
    left_out: dict[str, str]
    """Why, by path."""


@dataclass(frozen=True, slots=True)
class Version:
    """A run's files as they were at one point."""

    run_id: str
    step: int
    unsaved: str | None
    """If the workspace could not be saved at that point, why. These are then the files of the last snapshot before."""
    shelf: Shelf
    snapshot: Snapshot

    def list(self, path: str = "", *, git: bool = False) -> list[FileInfo]:
        """All that is at or below `path`. What `.git` folders hold comes only with `git`, or for a path in one."""
        return [_info(each, self.snapshot.items[each]) for each in sorted(_chosen(self._below(path), path, git))]

    async def read(self, path: str) -> bytes:
        """A link is not followed."""
        match self.snapshot.items.get(self._find(path)):
            case Content(size=size) if size > MAX_READ_BYTES:
                raise UsageError(f"{path} has more than {MAX_READ_BYTES >> 20} MiB, the limit for reading. Export it.")
            case Content() as content:
                return (await self.shelf.read([content]))[0]
            case Symlink(target):
                raise UsageError(f"{path} is a link to {shown(target)}. Name a file.")
            case Missing(why):
                raise UsageError(f"{path} is not stored: {why}.")
            case _:
                raise UsageError(f"{path or '.'} is a folder. Name a file.")

    async def diff(self, since: "Version", path: str = "", *, git: bool = False) -> "tuple[Change, ...]":
        """The files and links that differ, at or below `path`."""
        paths = {*self._below(path, needed=False), *since._below(path, needed=False)}
        chosen = sorted(_chosen(paths or self._below(path), path, git))
        pairs = [(each, since._leaf(each), self._leaf(each)) for each in chosen]
        return await compared(pairs, since.shelf.read, self.shelf.read)

    async def export(self, folder: Path | str, path: str = "") -> Export:
        """Write what is at or below `path` into a folder that is new or empty."""
        from headrace.snapshots import exporting

        items, below = self.snapshot.items, self._below(path)
        parts = self._find(path).split(b"/")
        above = [b"/".join(parts[:depth]) for depth in range(1, len(parts))]
        left_out = await exporting.export(self.shelf, {each: items[each] for each in (*above, *below)}, Path(folder))
        count = sum(isinstance(items[each], Content) for each in below)
        return Export(os.fspath(folder), count, {shown(each): why for each, why in sorted(left_out.items())})

    def _leaf(self, path: bytes) -> Content | Symlink | None:
        item = self.snapshot.items.get(path)
        return item if isinstance(item, Content | Symlink) else None

    def _find(self, path: str, *, needed: bool = True) -> bytes:
        plain = "/".join(part for part in path.split("/") if part not in ("", "."))
        exact = plain.encode(errors="surrogateescape")
        if not exact or exact in self.snapshot.items:
            return exact
        found = next((each for each in self.snapshot.items if shown(each) == plain), None)
        if found is None and needed:
            raise UsageError(
                f"Run {self.run_id} has no {path!r} at step {self.step}. `headrace files` lists its files."
            )
        return found or exact

    def _below(self, path: str, *, needed: bool = True) -> set[bytes]:
        top = self._find(path, needed=needed)
        return {each for each in self.snapshot.items if not top or each == top or each.startswith(top + b"/")}


async def compared(pairs: Iterable[tuple[bytes, patches.Side, patches.Side]], *readers: Read) -> tuple[Change, ...]:
    """A change for each path whose sides differ. There is a reader for the old side and one for the new."""
    differing = [(path, old, new) for path, old, new in pairs if patches.differ(old, new)]
    room, wanted = MAX_PATCHED_BYTES, list[tuple[Content | None, ...]]()
    for _, old, new in differing:
        files = tuple(side if isinstance(side, Content) else None for side in (old, new))
        if (size := sum(file.size for file in files if file)) <= min(room, 2 * patches.MAX_FILE_BYTES):
            room -= size
            wanted.append(files)
    contents: dict[bytes, bytes] = {}
    for side, read in enumerate(readers):
        needed = [file for pair in wanted if (file := pair[side])]
        contents.update(zip((file.digest for file in needed), await read(needed), strict=True))

    def info(at: bytes, side: patches.Side) -> FileInfo | None:
        return _info(at, side) if side else None

    def changes() -> tuple[Change, ...]:
        return tuple(
            Change(shown(at), info(at, old), info(at, new), patches.patch(at, old, new, contents))
            for at, old, new in differing
        )

    return await asyncio.to_thread(changes)


async def version(deployment: Deployment, run_id: str, step: int | None) -> Version:
    return (await versions(deployment, run_id, step))[0]


async def versions(deployment: Deployment, run_id: str, *steps: int | None) -> list[Version]:
    """None is the latest snapshot, which may be from the middle of a step."""
    story = await past(deployment, run_id)
    if folder := story.task.plan.workspace.in_place:
        raise UsageError(
            f"Run {run_id} works in place, so it has no snapshots. Its files are in {folder}, "
            "and on that host `headrace files RUN --diff` shows its changes."
        )
    found = []
    for step in steps:
        point = story.at(step)
        files = (story.run.files if step is None else None) or point.files
        shelf = Shelf(deployment.blobs, files.space)
        found.append(Version(run_id, point.step, files.unsaved, shelf, await shelf.load(files.snapshot)))
    return found


async def steps_of(deployment: Deployment, run_id: str) -> list[StepInfo]:
    found = []
    for before, point in pairwise((await past(deployment, run_id)).points.values()):
        reply = next(
            (item.reply for item in point.items[point.length - 1 : point.length] if isinstance(item, Step)), None
        )
        said = ("; ".join(f"{call.name} {call.arguments}" for call in reply.tool_calls) or reply.text) if reply else ""
        found.append(StepInfo(point.step, point.files.snapshot != before.files.snapshot, said[:_SAID_CHARS]))
    return found


def _chosen(paths: set[bytes], asked: str, git: bool) -> set[bytes]:
    if git or _GIT.decode() in asked.split("/"):
        return paths
    return {path for path in paths if _GIT not in path.split(b"/")[:-1]}


def _info(path: bytes, item: Item) -> FileInfo:
    match item:
        case Content():
            return FileInfo(shown(path), "file", item.mode, item.size, item.digest.hex())
        case Directory():
            return FileInfo(shown(path), "folder", item.mode)
        case Symlink():
            return FileInfo(shown(path), "link", target=shown(item.target))
        case Missing():
            return FileInfo(shown(path), "missing", why=item.why)
