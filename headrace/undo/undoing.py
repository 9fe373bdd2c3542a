"""Carrying out an undo. Its steps are stored first and each file is replaced whole, so it can stop anywhere."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from headrace.errors import UsageError
from headrace.sandbox_agents.tree.opening import open_below, open_folder
from headrace.snapshots.layers import Content, Directory, Symlink
from headrace.snapshots.reading import shown
from headrace.snapshots.restoring import Parents, remove_in
from headrace.undo.copying import lacks_copy
from headrace.undo.heads import head, is_switched
from headrace.undo.keeping import Edit, Keep, keeping, replaced_by_undo
from headrace.undo.planning import BYTECODE, DRAFT, OPEN_TO_OWNER, Plan, look, plan
from headrace.undo.recording import Recorder

_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC


@dataclass(frozen=True, slots=True)
class Undone:
    plan: Plan
    is_done: bool
    aside: Path | None = None
    """The folder with the files that were replaced or removed."""


def undo(data: Path, run: str, folder: str, *, skip: bool = False, force: bool = False) -> Undone:
    """In a folder that this process has claimed. With a conflict, and neither flag, nothing is changed."""
    with keeping(data) as keep:
        Recorder(data, folder).catch_up(keep)
        edits = keep.edits(run, only_open=True)
        if is_switched(keep.enrol(run, os.fsencode(folder)).last_head, head(folder)) and not force:
            # Also those that look undone here, so that they can still be taken back on the run's own branch.
            made = Plan({}, {path: "another branch has been checked out since" for path in edits if edits[path]})
        else:
            made = plan(keep, folder, edits, force=force)
        if made.conflicts and not (skip or force):
            return Undone(made, is_done=False)
        aside = _set_aside(keep, folder, replaced_by_undo(data, run), made.steps)
        keep.close(run, edits.keys() - made.conflicts.keys())
        steps = _openings(keep, folder, made.steps) | made.steps
        keep.add(run, steps.items(), shown=False)
    with keeping(data) as keep:
        _carry_out(keep, folder, steps)
        keep.close(run, steps.keys() - made.conflicts.keys())
    return Undone(made, True, aside)


def _openings(keep: Keep, folder: str, steps: dict[bytes, Edit]) -> dict[bytes, Edit]:
    """For each read-only folder that a step writes in, a step that leaves it open meanwhile and then as it was."""
    above = sorted({path.rpartition(b"/")[0] for path in steps} - {b""} - steps.keys())
    with Parents(folder) as parents:
        states = {path: look(keep, parents, path, None) for path in above}
    return {
        path: Edit(state, Directory(state.mode | OPEN_TO_OWNER))
        for path, state in states.items()
        if isinstance(state, Directory) and state.mode & OPEN_TO_OWNER != OPEN_TO_OWNER
    }


def _set_aside(keep: Keep, folder: str, below: Path, steps: dict[bytes, Edit]) -> Path | None:
    """What the user saved while a command ran cannot be told from the run's work, so no file is just dropped."""
    replaced = {path: step.new for path, step in steps.items() if isinstance(step.new, Content | Symlink)}
    if not replaced:
        return None
    below.mkdir(parents=True, exist_ok=True)
    aside = Path(mkdtemp(prefix="", dir=below))
    for path, state in replaced.items():
        (copy := aside / os.fsdecode(path)).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(state, Symlink):
            copy.symlink_to(os.fsdecode(state.target))
        elif not lacks_copy(state):
            copy.write_bytes(keep.get(state.digest))
        elif state.size:
            with open_below(folder, path) as source, copy.open("wb") as file:
                shutil.copyfileobj(source, file)
    return aside


def _carry_out(keep: Keep, folder: str, steps: dict[bytes, Edit]) -> None:
    downwards = sorted(steps.items())
    with Parents(folder) as parents:
        for path, step in downwards:
            if isinstance(step.new, Directory):
                _set_mode(parents, path, step.new.mode | OPEN_TO_OWNER)
        for path, step in reversed(downwards):
            if isinstance(step.new, Directory) and not isinstance(step.old, Directory):
                inside, name = parents.of(path)
                with open_folder(name, inside) as fd:
                    for left in (DRAFT, BYTECODE):
                        with suppress(FileNotFoundError):
                            remove_in(fd, left)
                os.rmdir(name, dir_fd=inside)
            elif step.new and not isinstance(step.new, Directory) and not isinstance(step.old, Content | Symlink):
                inside, name = _as_planned(keep, parents, path, step)
                os.unlink(name, dir_fd=inside)
    with Parents(folder) as parents:
        for path, step in downwards:
            if isinstance(step.old, Content | Symlink):
                now = Edit(step.old, None) if isinstance(step.new, Directory) else step
                _write(keep, *_as_planned(keep, parents, path, now), step.old)
            elif step.old and not isinstance(step.new, Directory):
                inside, name = parents.of(path)
                os.mkdir(name, OPEN_TO_OWNER, dir_fd=inside)
                _set_mode(parents, path, step.old.mode | OPEN_TO_OWNER)
        for path, step in reversed(downwards):
            if isinstance(step.old, Directory):
                _set_mode(parents, path, step.old.mode)


def _as_planned(keep: Keep, parents: Parents, path: bytes, step: Edit) -> tuple[int, bytes]:
    if look(keep, parents, path, step.new) != step.new:
        raise UsageError(f"{shown(path)!r} changed during the undo, which stopped there. Run it again.")
    return parents.of(path)


def _write(keep: Keep, inside: int, name: bytes, state: Content | Symlink) -> None:
    """With the present time, so that build tools see a change."""
    with suppress(FileNotFoundError):
        os.unlink(DRAFT, dir_fd=inside)
    if isinstance(state, Symlink):
        os.symlink(state.target, DRAFT, dir_fd=inside)
    else:
        content = keep.get(state.digest)
        with os.fdopen(os.open(DRAFT, _NEW, 0o600, dir_fd=inside), "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(file.fileno(), state.mode)
            os.fsync(file.fileno())
    os.rename(DRAFT, name, src_dir_fd=inside, dst_dir_fd=inside)


def _set_mode(parents: Parents, path: bytes, mode: int) -> None:
    inside, name = parents.of(path)
    with open_folder(name, inside) as fd:
        os.fchmod(fd, mode)
