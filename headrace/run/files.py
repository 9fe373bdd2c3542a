"""What the run logic knows of a run's files: their latest snapshot, and what the model has yet to hear of them."""

from msgspec import structs

from headrace import subjects
from headrace.messages.entries import Closed, Failed, Hooked, Located, Outcome, Returned, Unknown
from headrace.messages.files import Files, Saved
from headrace.messages.history import Note, Step
from headrace.messages.revision import Workspace
from headrace.run.state import OpenCall, Run, Turn

UNDONE = (
    "[The workspace goes back to its last snapshot, from the end of the last call that finished. What the interrupted "
    "call did to it since is undone, and background jobs are ended. What that call did elsewhere stands.]"
)
NOT_UNDONE = "[The workspace has no current snapshot to go back to, so the interrupted call's changes to it may stand.]"
OVERTAKEN = "[A call ran on a copy of the workspace that was outdated by its end. What it did to the files is lost.]"
UNSAVED = (
    "[The workspace cannot be saved: {}. Until that is mended, its changes are only on this host. "
    "They cannot be exported, and are lost if the run has to move.]"
)
SAVED_AGAIN = "[The workspace is being saved again.]"


def workspace_now(run: Run, turn: Turn) -> Workspace:
    """For an order to an executor, or a child that shares the files."""
    planned, files = turn.plan.workspace, _current(run, turn)
    start = None if files.snapshot else run.start or planned.start
    return structs.replace(planned, home=run.home or planned.home, files=files, start=start)


def note_outcome(run: Run, turn: Turn, call: OpenCall, outcome: Outcome) -> None:
    role, pool = subjects.role_and_pool(call.lane)
    if role != "executor" or turn.plan.workspace.in_place:
        return
    now = _current(run, turn)
    match outcome:
        case Returned(saved=Saved() as saved) | Hooked(saved=Saved() as saved) | Located(saved=Saved() as saved):
            if saved.files.copy == now.copy or (saved.replaces and saved.replaces.continues(now)):
                # An executor's word does not say which bucket others read.
                space = now.space if saved.files.snapshot == now.snapshot else subjects.bucket_space(role, pool)
                take(run, turn, structs.replace(saved, files=structs.replace(saved.files, space=space)))
            elif call.started:
                run.file_notes[OVERTAKEN] = None
        case Unknown() | Closed() | Failed(reason="internal_error") if call.started:
            run.files = structs.replace(now, resets=now.resets + 1)
            run.file_notes[NOT_UNDONE if now.unsaved else UNDONE] = None
        case _:
            pass


def take(run: Run, turn: Turn, saved: Saved) -> None:
    """Calls and children that ran side by side end in any order."""
    now = _current(run, turn)
    latest = saved.files if saved.files.serial > now.serial else now
    run.files = structs.replace(latest, resets=max(now.resets, saved.files.resets))
    run.first_snapshot = run.first_snapshot or saved.start
    if saved.home and latest is not now:
        run.home = saved.home
    if saved.restored and latest is not now:
        run.restored = saved.restored
        run.file_notes[saved.restored] = None
    if latest.unsaved != now.unsaved and (latest.unsaved or not saved.restored):
        run.file_notes[UNSAVED.format(latest.unsaved) if latest.unsaved else SAVED_AGAIN] = None


def for_parent(run: Run, workspace: Workspace) -> Saved | None:
    if workspace.of_run and run.files:
        return Saved(run.files, start=run.first_snapshot, restored=run.restored, home=run.home)
    return None


def tell_model(run: Run) -> None:
    """With the last tool result, which is where the news comes from unless a hook brought it."""
    if not run.file_notes:
        return
    text, run.file_notes = "\n\n".join(run.file_notes), {}
    history = list(run.history)
    place = next((n for n in reversed(range(len(history))) if isinstance(history[n], Step)), None)
    if place is not None and isinstance(step := history[place], Step) and step.results:
        *others, last = step.results
        history[place] = structs.replace(step, results=(*others, structs.replace(last, text=f"{last.text}\n\n{text}")))
        run.rewrite(history)
    else:
        run.history.append(Note(text))


def _current(run: Run, turn: Turn) -> Files:
    return run.files or turn.plan.workspace.files
