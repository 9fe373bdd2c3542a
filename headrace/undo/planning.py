"""What each path must become for a run's changes to be gone, and the user's to stay."""

import errno
import os
import stat
from dataclasses import dataclass, field
from typing import Literal

from msgspec import structs

from headrace.sandbox_agents.tree.opening import open_folder
from headrace.sandbox_agents.tree.scanning import stamp_of
from headrace.snapshots.layers import Content, Directory, Symlink
from headrace.snapshots.restoring import Parents
from headrace.undo.copying import Copier, by_stamp, content_of, lacks_copy
from headrace.undo.keeping import Edit, Edits, Keep, State
from headrace.undo.merging import merged

DRAFT = b".headrace-undo"
BYTECODE = b"__pycache__"
OPEN_TO_OWNER = 0o700

Conflict = Literal[
    "it has been changed since",
    "its call was killed or ran beside another run's, so the change may be yours",
    "another branch has been checked out since",
    "no copy of it was kept",
    "its folder is gone",
    "it holds files that the run did not make",
]


@dataclass(slots=True)
class Plan:
    steps: dict[bytes, Edit] = field(default_factory=dict)
    """Each goes from its `new`, which is there now, to its `old`."""
    conflicts: dict[bytes, Conflict] = field(default_factory=dict)


def look(keep: Keep, parents: Parents, path: bytes, expected: State) -> State:
    """What is at the path now. A file's content is kept, for a merge and to be set aside."""
    try:
        inside, name = parents.of(path)
        stamp = stamp_of(os.lstat(name, dir_fd=inside))
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        return None
    if stat.S_ISDIR(stamp[0]):
        return Directory(stat.S_IMODE(stamp[0]))
    if stat.S_ISLNK(stamp[0]):
        return Symlink(os.readlink(name, dir_fd=inside))
    return expected if content_of(by_stamp(stamp)) == expected else content_of(Copier(keep).file(inside, name, stamp))


def plan(keep: Keep, folder: str, edits: Edits, *, force: bool) -> Plan:
    made, chains = Plan(), {path: chain for path, chain in edits.items() if chain}
    # A file with no copy may be one that the run moved, and then it is the only one.
    has_lost = any(lacks_copy(edit.old) for chain in chains.values() for edit in chain)
    with Parents(folder) as parents:
        for path, chain in chains.items():
            now = look(keep, parents, path, chain[-1].new)
            wanted, conflict = _without(keep, now, chain)
            if conflict and force:
                wanted = chain[0].old
            if wanted == now and not conflict:
                continue
            above = path.rpartition(b"/")[0]
            if lacks_copy(wanted) or (lacks_copy(now) and (has_lost or conflict)):
                made.conflicts[path] = "no copy of it was kept"
            elif conflict and not force:
                made.conflicts[path] = conflict
            elif wanted and above and not _will_be_folder(made, above, keep, parents):
                made.conflicts[path] = "its folder is gone"
            elif wanted != now:
                made.steps[path] = Edit(wanted, now)
        _keep_folders_in_use(made, parents)
    return made


def _without(keep: Keep, state: State, chain: list[Edit]) -> tuple[State, Conflict | None]:
    for edit in reversed(chain):
        old, new = edit.old, edit.new
        if state == old:
            continue
        if edit.unsure:
            return state, "its call was killed or ran beside another run's, so the change may be yours"
        if state == new or (state is None and isinstance(old, Directory) != isinstance(new, Directory)):
            state = old  # Between a folder and a file, an interrupted undo leaves nothing.
        elif isinstance(state, Directory) and isinstance(new, Directory):
            if not isinstance(old, Directory) or state.mode == new.mode | OPEN_TO_OWNER:
                state = old
        elif isinstance(state, Directory) and isinstance(old, Directory):
            state = old if state.mode == old.mode | OPEN_TO_OWNER else state
        elif both := _merged(keep, old, new, state):
            state = both
        else:
            return state, "it has been changed since"
    return state, None


def _merged(keep: Keep, old: State, new: State, now: State) -> Content | None:
    if not (isinstance(old, Content) and isinstance(new, Content) and isinstance(now, Content)):
        return None
    mode = old.mode if now.mode == new.mode else now.mode
    if old.digest == new.digest or now.digest in (old.digest, new.digest):
        return structs.replace(now if old.digest == new.digest else old, mode=mode)
    if any(map(lacks_copy, (old, new, now))):
        return None
    text = merged(keep.get(new.digest), keep.get(old.digest), keep.get(now.digest))
    return None if text is None else Content(mode, len(text), keep.put(text), 0, ())


def _will_be_folder(made: Plan, path: bytes, keep: Keep, parents: Parents) -> bool:
    return isinstance(made.steps[path].old if path in made.steps else look(keep, parents, path, None), Directory)


def _keep_folders_in_use(made: Plan, parents: Parents) -> None:
    """The deepest first, since a folder that stays keeps those above it."""
    for path, step in sorted(made.steps.items(), reverse=True):
        if isinstance(step.new, Directory) and not isinstance(step.old, Directory):
            inside, name = parents.of(path)
            with open_folder(name, inside) as fd:
                names = set(map(os.fsencode, os.listdir(fd))) - {DRAFT, BYTECODE}  # noqa: PTH208
            if any(not (inner := made.steps.get(path + b"/" + name)) or inner.old for name in names):
                del made.steps[path]
                if step.old or any(each.startswith(path + b"/") for each in made.conflicts):
                    made.conflicts[path] = "it holds files that the run did not make"
