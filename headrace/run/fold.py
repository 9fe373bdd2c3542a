"""`apply`: one entry's effect on a run."""

from headrace import ids, subjects
from headrace.errors import DamagedError
from headrace.messages.entries import (
    CallModel,
    CallTool,
    CancelRequested,
    Closed,
    Entry,
    Fact,
    Failed,
    Faulted,
    Rejected,
    Replied,
    Reported,
    Returned,
    Started,
    Submitted,
    Unknown,
)
from headrace.messages.wire import Result, Usage
from headrace.run.state import Ending, Run, Turn, purpose
from headrace.run.turn import play

CANCELLED = Ending("cancelled", "cancelled")


def apply(run: Run, entry: Entry) -> Run:
    """Fold `entry` into `run`, in place. Facts must come in their stored order; a repeat does nothing."""
    tail = run.tails.get(entry.lane, 0)
    if entry.seq <= tail:
        return run
    if entry.prev != tail or entry.facts > run.facts:
        raise DamagedError(
            f"The journal of run {run.id} has a gap: an entry before sequence {entry.seq} is missing. "
            "Restore the stream from a backup, or start a new run."
        )
    run.tails[entry.lane] = entry.seq
    body = entry.body
    if isinstance(body, CallModel | CallTool | Reported):
        run.owed.pop(purpose(body), None)
        return run
    run.facts += 1
    run.seq = entry.seq
    run.trace = entry.trace or run.trace
    _note(run, entry.lane, body)
    _advance(run)
    return run


def _note(run: Run, lane: str, fact: Fact) -> None:
    turn = run.turn
    match fact:
        case Submitted() | Rejected() if fact.task_id in run.task_ids:
            pass
        case Submitted():
            run.task_ids.add(fact.task_id)
            run.queue.append(fact)
        case Rejected():
            run.task_ids.add(fact.task_id)
            run.result = _report(run, fact, Ending("failed", fact.reason, fact.error), Usage())
        case CancelRequested():
            if turn and turn.task.task_id == fact.task_id:
                turn.ending = turn.ending or CANCELLED
            for task in [task for task in run.queue if task.task_id == fact.task_id]:
                run.queue.remove(task)
                _report(run, task, CANCELLED, Usage())
        case Faulted():
            if turn and fact.order_seq > turn.since:
                turn.ending = turn.ending or Ending("failed", "internal_error", fact.error)
        case Started() | Replied() | Returned() | Failed() | Unknown() | Closed():
            call = run.calls.get(fact.call)
            # A lane says who wrote the entry, so only the ordered role and pool can end a call.
            if turn and call and call.lane == lane:
                turn.begun = True
                if isinstance(fact, Started | Returned):
                    run.home = run.home or fact.home
                if isinstance(fact, Started):
                    call.started = True
                else:
                    call.outcome = fact


def _advance(run: Run) -> None:
    """Let the turn go as far as it can, and start the next when it ends."""
    while run.turn or run.queue:
        if not (run.turn and run.flow):
            run.turn = Turn(run.queue.popleft(), since=run.seq)
            run.flow = play(run, run.turn)
        try:
            next(run.flow)
            return
        except StopIteration as stop:
            run.result = _report(run, run.turn.task, stop.value, run.turn.usage)
            run.turn = run.flow = None


def _report(run: Run, task: Submitted | Rejected, ending: Ending, usage: Usage) -> Result:
    result = result_of(run, task, ending, usage)
    run.owe(subjects.result_lane(ids.key(task.task_id)), Reported(result))
    return result


def result_of(run: Run, task: Submitted | Rejected, ending: Ending, usage: Usage) -> Result:
    return Result(
        result_id=f"{run.id}-{ids.key(task.task_id)[:8]}-{run.facts}",
        task_id=task.task_id,
        run_id=run.id,
        agent=task.plan.agent if isinstance(task, Submitted) else None,
        metadata=task.metadata,
        state=ending.state,
        reason=ending.reason,
        response=ending.response,
        error=ending.error,
        usage=usage,
    )
