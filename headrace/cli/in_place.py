"""What a run in place has changed: at the end of `run`, for `files --diff`, and taken back by `undo`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from headrace.cli import output
from headrace.cli.target import Target
from headrace.client.files import Change, compared
from headrace.errors import HeadraceError, UsageError
from headrace.messages.wire import Result
from headrace.snapshots.layers import Content, Directory
from headrace.snapshots.patches import Side
from headrace.snapshots.reading import shown
from headrace.undo import undoing
from headrace.undo.copying import lacks_copy
from headrace.undo.heads import head
from headrace.undo.keeping import Record, State, database, keeping

_SHOWN_LINES = 200
_SHOWN_PATHS = 50
_ASIDE = "What you saved while a command ran counts as the run's. The files that were replaced or removed are in"
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def record_of(data: Path, run: str) -> Record | None:
    return next((record for record in _records(data) if record.run == run), None)


async def changes(data: Path, run: str, folder: bytes, path: str = "", *, undone: bool = True) -> tuple[Change, ...]:
    """A file that the user changed between two of the run's changes has one for each.

    Without `undone`, those that were taken back are left out.
    """
    top = os.fsencode("".join(f"{part}/" for part in path.split("/") if part not in ("", ".")))
    with keeping(data) as keep:

        async def read(files: Sequence[Content]) -> list[bytes]:
            return [b"\0" if lacks_copy(file) else keep.get(file.digest) for file in files]

        keep.enrol(run, folder)
        pairs = [
            (at, _leaf(edit.old), _leaf(edit.new))
            for at, chain in keep.edits(run, only_open=not undone).items()
            for edit in chain
            if (at + b"/").startswith(top)
        ]
        return await compared(pairs, read, read)


async def conclude(target: Target, run: str, folder: Path, result: Result | None) -> None:
    """With `--json`, the changes are one more field of the Result."""
    try:
        found = await changes(target.data_folder, run, os.fsencode(folder))
    except (HeadraceError, OSError) as error:
        found = None
        output.error(f"The run's changes cannot be shown. {error}")
    if target.json and result:
        output.json(structs.asdict(result) | {"changes": found})
    elif found is not None and not target.json:
        _show(target, run, found)


def _show(target: Target, run: str, found: Sequence[Change]) -> None:
    """On stderr, since stdout is for the answer."""
    show_diff(target, run, found)
    if found:
        count = _count({change.path for change in found}, "file")
        output.note(f"The run has changed {count}. To take that back: headrace undo {run}{target.flags}")
    else:
        output.note("The run has changed no file.")


def show_diff(target: Target, run: str, found: Sequence[Change], *, whole: bool = False) -> None:
    """Unless it is wanted `whole`, a long one becomes a list of files."""
    lines = output.escaped("".join(change.patch for change in found)).split("\n")[:-1]
    if whole or len(lines) <= _SHOWN_LINES:
        for line in lines:
            output.write(line + "\n", sys.stderr, _COLOURS.get(line[:1]))
    else:
        listed = [f"{'M' if each.old and each.new else 'A' if each.new else 'D'} {each.path!r}" for each in found]
        output.write(_listed(listed) + "\n", sys.stderr)
        output.note(f"The diff has {len(lines):,} lines: headrace files {run} --diff{target.flags}")


def undo(target: Target, run: str | None, skip: bool, force: bool) -> int:
    from headrace.actors.executor.claims import claim_folder

    data = target.data_folder
    record = record_of(data, run) if run else _latest(data)
    if record is None:
        what = f"Run {run} has not worked in place with" if run else "No run in place has changes to undo in"
        raise UsageError(f"{what} the data folder {data}. Give the --agent or --data that `run` had, on its host.")
    folder = os.fsdecode(record.folder)
    if not Path(folder).is_dir() or os.path.realpath(folder) != folder:
        raise UsageError(f"Run {record.run} worked in {folder}, which is gone. Move the folder back.")
    with claim_folder(Path(folder)):
        done = undoing.undo(data, record.run, folder, skip=skip, force=force)
    undone = [shown(path) for path in done.plan.steps] if done.is_done else []
    conflicts = {shown(path): why for path, why in sorted(done.plan.conflicts.items())}
    notes = [
        *([f"Some of its calls were not recorded, and are not undone: {record.gap}."] if record.gap else []),
        *([f"{_ASIDE} {done.aside}"] if done.aside else []),
        *(_of_commits(record) if done.is_done else []),
    ]
    named = _listed([f"  {path!r}: {why}" for path, why in conflicts.items()])
    if target.json:
        output.json({"run_id": record.run, "folder": folder, "undone": undone, "conflicts": conflicts, "notes": notes})
    elif not done.is_done:
        output.error(
            f"Nothing was undone, since these cannot be taken back safely:\n{named}\n"
            "Add --skip-conflicts to undo the rest, or --force to put back what can be and set your versions aside."
        )
    else:
        what = f"Took back {_count(undone, 'change')}" if undone else "There is nothing to undo"
        output.line(f"{what} of run {record.run} in {folder}.")
        if undone:
            output.line(_listed([f"  {path!r}" for path in undone]))
        for note in [f"These were left as they are:\n{named}"] * bool(conflicts) + notes:
            output.note(note)
    return 0 if done.is_done else 1


def _leaf(state: State) -> Side:
    return None if isinstance(state, Directory) else state


def _records(data: Path) -> list[Record]:
    if not database(data).exists():
        return []
    with keeping(data) as keep:
        return keep.records()


def _latest(data: Path) -> Record | None:
    """Inside a folder that runs have worked in, only its own count."""
    if not (records := _records(data)):
        return None
    here = [record for record in records if Path.cwd().is_relative_to(os.fsdecode(record.folder))]
    with keeping(data) as keep:
        undoable = (it for it in here or records if it.in_call or any(keep.edits(it.run, only_open=True).values()))
        return next(undoable, None)


def _of_commits(record: Record) -> list[str]:
    if record.old_head == record.new_head:
        return []
    (old, _, branch), (_, _, new_branch) = ((each or "").partition(" ") for each in (record.old_head, record.new_head))
    stay = "The run's commits and branches stay."
    if old and branch == new_branch and head(os.fsdecode(record.folder)) == record.new_head:
        return [f"{stay} To drop those that it made last, and keep the files as they are now: git reset {old[:12]}"]
    return [f"{stay} Before them, HEAD was {branch} at {old[:12]}." if old else stay]


def _listed(lines: list[str]) -> str:
    more = [f"and {len(lines) - _SHOWN_PATHS:,} more"] * (len(lines) > _SHOWN_PATHS)
    return "\n".join(lines[:_SHOWN_PATHS] + more)


def _count(things: Sequence[str] | set[str], noun: str) -> str:
    return f"{len(things):,} {noun}{'s' * (len(things) != 1)}"
