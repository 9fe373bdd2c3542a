"""What counts on an executor's lane. Its key can write anything there, for any run, so the lane decides."""

from headrace import subjects
from headrace.errors import DamagedError, NewerFormatError
from headrace.messages import entries
from headrace.messages.entries import Body, Entry
from headrace.run.state import Run

_OF_EXECUTORS = entries.Started | entries.Outcome | entries.Requested | entries.Faulted
_NEVER_THEIRS = entries.Replied | entries.Decided | entries.Suspended


def fits_executor(body: Body) -> bool:
    return isinstance(body, _OF_EXECUTORS) and not isinstance(body, _NEVER_THEIRS)


def is_stray(run: Run, entry: Entry) -> bool:
    """Whether it is from a pool of executors that no turn of the run has had. Raises for a flaw of its own pool."""
    if not entry.lane.startswith(subjects.EXECUTOR_FACTS):
        return False
    if entry.lane.split(".")[2] not in run.executor_pools:
        return True
    if entry.flaw and isinstance(entry.body, entries.Faulted):
        raise (NewerFormatError if entry.flaw == "newer" else DamagedError)(entry.body.error)
    return False
