"""Telling executors when a run's working files may go. They cannot read the run, so the word has a lane of its own."""

from msgspec import structs

from headrace import subjects
from headrace.messages.retention import Release
from headrace.run.state import Run

_KEEP = Release()


def release_files(run: Run) -> None:
    """After each fact. An agent without `[retention]` never owes one."""
    wanted = _wanted(run)
    if wanted != (structs.replace(run.release, facts=0) if run.release else _KEEP):
        run.release = structs.replace(wanted, facts=run.facts)
        run.owe(subjects.FATE_LANE, run.release)


def _wanted(run: Run) -> Release:
    plan, files = run.ended_under, run.files
    if run.turn or plan is None or plan.workspace.in_place or plan.workspace.of_run:
        return _KEEP
    secs: float | None = getattr(plan.behaviour.retention, f"{run.state}_secs")
    if secs is None or not (run.home or files):
        return _KEEP
    at = run.ended_at + secs
    return Release(at, files.copy, files.resets, bool(files.unsaved)) if files else Release(at)
