"""From a run's files to a tree of Git's. Their bytes go straight into objects, and their `.git` is never read."""

import asyncio
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from blake3 import blake3

from headrace.bridges.chat import PermanentError
from headrace.bridges.github.git import Clone
from headrace.bridges.github.turns import Workspace
from headrace.env_files import is_env_file
from headrace.sandbox_agents.tree import kinds
from headrace.sandbox_agents.tree.nodes import File, Link, essence
from headrace.snapshots.layers import Content, Missing, Symlink
from headrace.snapshots.reading import shown
from headrace.store.manifests import Listing, Manifest, differing

MAX_CHANGED_BYTES = 100 << 20
BY_PRODUCT = "a by-product"

_WORKFLOWS = b".github/workflows/"
_SUBMODULE, _LINK = b"160000", b"120000"


class _Entry(NamedTuple):
    mode: bytes
    blob: bytes
    path: bytes


@dataclass(frozen=True, slots=True)
class Draft:
    tree: str
    left_out: dict[bytes, str]
    """Changes that it lacks, with why. What Git ignores is not listed."""


class ConflictError(PermanentError):
    def __init__(self, paths: Sequence[bytes]) -> None:
        super().__init__("The changes conflict.")
        self.paths = paths


async def draft(clone: Clone, commit: str, start: Workspace, end: Workspace) -> Draft:
    """The commit's tree, with what the run changed."""
    modes = await _modes(clone, commit)
    changed = differing(start.listing, end.listing)
    ignored = await _ignored(clone, end, [path for path in changed if path not in modes])
    reasons = {
        path: _why_not(path, modes, start, end)
        for path in changed
        if path in modes or (path in end.listing and path not in ignored)
    }
    taken = [path for path, why in reasons.items() if not why]
    written = {path: item for path in taken if isinstance(item := end.snapshot.items.get(path), Content | Symlink)}
    lines = [b"0 %b\t%b\0" % (b"0" * len(commit), path) for path in taken if path not in written]
    for (path, item), blob in zip(written.items(), await _blobs(clone, end, list(written.values())), strict=True):
        mode = _LINK if isinstance(item, Symlink) else b"100755" if item.mode & 0o100 else b"100644"
        lines.append(b"%b %b\t%b\0" % (mode, blob, path))
    await clone.git("read-tree", commit)
    await clone.git("update-index", "-z", "--index-info", stdin=b"".join(lines))
    tree = await clone.name("write-tree")
    refused = dict.fromkeys(written.keys() - await _modes(clone, tree), "Git refuses the name")
    return Draft(tree, {path: why for path, why in reasons.items() if why} | refused)


async def merged(clone: Clone, ancestor: str, theirs: str, ours: str) -> str:
    """Of three trees. They get commits of their own, since the real history may be rewritten or not be fetched."""
    root = await clone.name("commit-tree", "-m", "ancestor", ancestor)
    sides = [await clone.name("commit-tree", "-m", "side", "-p", root, tree) for tree in (theirs, ours)]
    said = await clone.git("merge-tree", "--write-tree", "--name-only", "-z", *sides, may_fail=True)
    tree, *conflicts = said.split(b"\0")
    if len(conflicts) > 1:  # A clean merge prints only the tree.
        raise ConflictError(conflicts[: conflicts.index(b"")])
    return tree.decode()


async def unchecked(clone: Clone, tree: str, checked: Manifest) -> list[bytes]:
    """The paths in which the tree is not what the evidence is about. It is hashed anew, with no checkout."""
    entries = [entry for entry in await _entries(clone, tree) if entry.mode != _SUBMODULE]
    asked, blobs = b"".join(entry.blob + b"\n" for entry in entries), clone.scratch / "blobs"
    with blobs.open("wb") as file:
        await clone.git("cat-file", "--batch=%(objectsize)", "--buffer", stdin=asked, into=file)

    def listed() -> Listing:
        listing = {}
        with blobs.open("rb") as file:
            for mode, _, path in entries:
                data = file.read(int(file.readline()) + 1)[:-1]
                leaf = Link(data) if mode == _LINK else File(int(mode, 8), len(data), blake3(data).digest())
                listing[path] = essence(leaf)
        return listing

    return differing(await asyncio.to_thread(listed), checked.files)


def _why_not(path: bytes, modes: dict[bytes, bytes], start: Workspace, end: Workspace) -> str:
    names = path.split(b"/")
    above = [b"/".join(names[:depth]) for depth in range(1, len(names) + 1)]
    if (lower := path.lower() + b"/").startswith(_WORKFLOWS) or _WORKFLOWS.startswith(lower):
        return "workflows run with the repository's secrets"
    if any(modes.get(each) == _SUBMODULE for each in above):
        return "in a submodule"
    if any(isinstance(end.snapshot.items.get(each), Missing) for each in above):
        return "not stored"
    if is_env_file(shown(names[-1])):
        return "may hold secrets"
    if path in modes:
        return ""
    if path in start.listing:
        return "not the repository's"
    if end.checked and path in end.checked.files:
        return ""
    is_made = any(kinds.is_by_product(b"", name, [], in_git=True) for name in names)
    return BY_PRODUCT if is_made or (end.checked and path in end.checked.outputs) else ""


async def _modes(clone: Clone, tree: str) -> dict[bytes, bytes]:
    return {entry.path: entry.mode for entry in await _entries(clone, tree)}


async def _entries(clone: Clone, tree: str) -> list[_Entry]:
    lines = (line.partition(b"\t") for line in (await clone.git("ls-tree", "-r", "-z", tree)).split(b"\0") if line)
    return [_Entry(details[:6], details.split()[2], path) for details, _, path in lines]


async def _ignored(clone: Clone, end: Workspace, paths: Iterable[bytes]) -> set[bytes]:
    """By the run's own `.gitignore` files, which are copied to a folder that holds nothing else."""
    rules = {
        path: item
        for path in end.listing
        if path.rpartition(b"/")[2] == b".gitignore" and isinstance(item := end.snapshot.items[path], Content)
    }
    folder = Path(mkdtemp(dir=clone.scratch))
    await _write(end, {folder / os.fsdecode(path): item for path, item in rules.items()})
    where = ("-C", str(folder), f"--git-dir={clone.folder / '.git'}", "--work-tree=.")
    asked = b"".join(b"./%b\0" % path for path in paths)
    said = await clone.git(*where, "check-ignore", "--no-index", "-z", "--stdin", stdin=asked, may_fail=True)
    return {path.removeprefix(b"./") for path in said.split(b"\0")}


async def _blobs(clone: Clone, end: Workspace, items: list[Content | Symlink]) -> list[bytes]:
    folder = Path(mkdtemp(dir=clone.scratch))
    await _write(end, files := {folder / str(number): item for number, item in enumerate(items)})
    names = b"".join(bytes(file) + b"\n" for file in files)
    return (await clone.git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=names)).split()


async def _write(end: Workspace, files: dict[Path, Content | Symlink]) -> None:
    """Each as a plain file. That of a link holds its target."""
    contents = [item for item in files.values() if isinstance(item, Content)]
    if sum(item.size for item in contents) > MAX_CHANGED_BYTES:
        raise PermanentError(f"The changed files have more than {MAX_CHANGED_BYTES >> 20} MiB, the limit.")
    read = iter(await end.shelf.read(contents))

    def write() -> None:
        for file, item in files.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(item.target if isinstance(item, Symlink) else next(read))

    await asyncio.to_thread(write)
