"""`files` and `fork`."""

import asyncio
import stat
from dataclasses import dataclass
from pathlib import Path

from headrace import ids
from headrace.cli import in_place, output
from headrace.cli.people import user_name
from headrace.cli.settling import Settler
from headrace.cli.target import Target
from headrace.cli.waiting import Waiter
from headrace.client import Ticket, forks
from headrace.client.files import Change, FileInfo, StepInfo, Version, steps_of, versions
from headrace.errors import UsageError

_SAID_CHARS = 80
_PATIENT_SECS = 3
_GIT_WARNING = (
    "The export has a .git folder that commands could write in. Read its config and hooks before you run Git."
)


@dataclass(frozen=True, slots=True)
class Query:
    run: str
    path: str
    at: int | None
    diff: bool
    since: int | None
    export: Path | None
    git: bool
    steps: bool


async def files(target: Target, query: Query) -> None:
    comparing = query.diff or query.since is not None
    if comparing + bool(query.export) + query.steps > 1:
        raise UsageError("--diff, --export and --steps do not go together. Give one of them.")
    if query.diff and query.since is query.at is None and (record := in_place.record_of(target.data_folder, query.run)):
        _diff(target, await in_place.changes(target.data_folder, query.run, record.folder, query.path))
        return
    async with target.client() as client:
        if query.steps:
            _steps(target, await steps_of(client.deployment, query.run))
            return
        *older, version = await versions(client.deployment, query.run, *[query.since or 0] * comparing, query.at)
        if version.unsaved:
            output.note(f"These are not the latest files, since the workspace could not be saved: {version.unsaved}.")
        if query.export:
            await _export(target, version, query.export, query.path)
        elif comparing:
            _diff(target, await version.diff(older[0], query.path, git=query.git))
        else:
            await _show(target, version, query)


async def fork(target: Target, run_id: str, at: int | None) -> None:
    async with target.client() as client:
        task = forks.fork_task(run_id, at, principal=user_name())
        if not (ticket := await forks.request_fork(client.deployment, task)):
            await Settler(client.deployment).settle(ids.new_run_id(task.task_id))
        slow = f"The fork is asked for, and waits for a supervisor. If none is up: headrace up{target.flags}"
        hint = asyncio.get_running_loop().call_later(_PATIENT_SECS, output.note, slow)
        result = await Waiter(client, target).wait(ticket or Ticket(task.task_id))
        hint.cancel()
    if target.json:
        output.json({"run_id": forks.forked_run(result), "origin": run_id})
    else:
        output.data(forks.forked_run(result))
        output.note(f"Go on with: headrace send {result.run_id} TEXT{target.flags}")


def _diff(target: Target, changes: tuple[Change, ...]) -> None:
    if target.json:
        output.json(changes)
    elif changes:
        output.data("".join(change.patch for change in changes).removesuffix("\n"))


def _steps(target: Target, steps: list[StepInfo]) -> None:
    if target.json:
        output.json(steps)
    else:
        rows = ((str(step.step), "changed" * step.changed, " ".join(step.said.split())[:_SAID_CHARS]) for step in steps)
        output.table([("STEP", "FILES", "REPLY"), *rows])


async def _show(target: Target, version: Version, query: Query) -> None:
    listed = version.list(query.path, git=query.git)
    if target.json:
        output.json(listed)
    elif query.path and [info.kind for info in listed] == ["file"]:
        content = await version.read(query.path)
        if output.stdout.isatty():
            output.write(content.decode(errors="replace"))
        else:
            output.stdout.buffer.write(content)
            output.stdout.buffer.flush()
    elif listed:
        output.table([("MODE", "BYTES", "PATH"), *map(_row, listed)])
    else:
        output.note(f"Run {query.run} has no stored files at step {version.step}.")


async def _export(target: Target, version: Version, folder: Path, path: str) -> None:
    done = await version.export(folder, path)
    if target.json:
        output.json(done)
        return
    output.line(f"Exported {done.files:,} file{'s' * (done.files != 1)} to {folder}.")
    for left, why in done.left_out.items():
        output.note(f"Left out {left!r}: {why}.")
    if any(".git" in info.path.lower().split("/") for info in version.list(path)):
        output.note(_GIT_WARNING)


def _row(info: FileInfo) -> tuple[str, str, str]:
    path = info.path.replace("\n", "\\n")
    match info.kind:
        case "file":
            return stat.filemode(stat.S_IFREG | info.mode), f"{info.size:,}", path
        case "folder":
            return stat.filemode(stat.S_IFDIR | info.mode), "", f"{path}/"
        case "link":
            return "link", "", f"{path} -> {info.target!r}"
        case "missing":
            return "not stored", "", f"{path} ({info.why})"
