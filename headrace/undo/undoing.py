"""Carrying out an undo. Its steps are stored first and each file is replaced whole, so it can stop anywhere."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from headrace.errors import UsageError
from headrace.sandbox_agents.tree.opening import open_folder
from headrace.snapshots.layers import Content, Directory, Symlink
from headrace.snapshots.reading import shown
from headrace.snapshots.restoring import Parents, remove_in
from headrace.undo.keeping import Edit, Keep, database, keeping
from headrace.undo.planning import BYTECODE, DRAFT, OPEN_TO_OWNER, Plan, look, plan
from headrace.undo.recording import Recorder

_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC


@dataclass(frozen=True, slots=True)
class Undone:
    plan: Plan
    is_done: bool
    rescued: Path | None = None
    """The folder with the files that `force` replaced."""


def undo(data: Path, run: str, folder: str, *, skip: bool = False, force: bool = False) -> Undone:
    """In a folder that this process has claimed. With a conflict, and neither flag, nothing is changed."""
    with keeping(data) as keep:
        Recorder(data, folder).catch_up(keep)
        edits = keep.edits(run, only_open=True)
        made = plan(keep, folder, edits, force=force)
        if made.conflicts and not (skip or force):
            return Undone(made, is_done=False)
        rescued = _rescue(keep, database(data).parent, run, made)
        keep.close(run, edits.keys() - made.conflicts.keys())
        keep.add(run, made.steps.items(), shown=False)
    with keeping(data) as keep:
        _carry_out(keep, folder, made.steps)
        keep.close(run, made.steps)
    return Undone(made, True, rescued)


def _rescue(keep: Keep, below: Path, run: str, made: Plan) -> Path | None:
    if not made.overridden:
        return None
    folder = Path(mkdtemp(prefix=f"replaced-{run}-", dir=below))
    for path in made.overridden:
        if isinstance(state := made.steps[path].new, Content | Symlink):
            (copy := folder / os.fsdecode(path)).parent.mkdir(parents=True, exist_ok=True)
            with open_folder(str(copy.parent)) as inside:
                _write(keep, inside, os.fsencode(copy.name), state)
    return folder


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
