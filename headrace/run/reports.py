"""Results: for the task's publisher, or for the parent of a child run."""

from headrace import ids, subjects
from headrace.messages.entries import ChildReported, Rejected, Reported, Submitted, Tell
from headrace.messages.verification import Verification
from headrace.messages.wire import Request, Result, Usage
from headrace.run import files
from headrace.run.state import Ending, Run, Turn


def report_turn(run: Run, turn: Turn, ending: Ending, requests: tuple[Request, ...] = ()) -> Result:
    """Messages that steered the turn get its result too, without its usage, so that sums stay right."""
    proof = None if ending.state == "waiting" else turn.proof
    verification = proof.verification(cancelled=ending.state == "cancelled") if proof else None
    for task in turn.joined:
        report(run, task, ending, requests=requests, verification=verification)
    return report(run, turn.task, ending, turn.spent.usage, requests, verification)


def report(
    run: Run,
    task: Submitted | Rejected,
    ending: Ending,
    usage: Usage | None = None,
    requests: tuple[Request, ...] = (),
    verification: Verification | None = None,
) -> Result:
    task_key = ids.key(task.task_id)
    result = Result(
        result_id=f"{run.id}-{task_key[:8]}-{run.facts}",
        task_id=task.task_id,
        run_id=run.id,
        agent=task.plan.agent if isinstance(task, Submitted) else None,
        metadata=task.metadata,
        reply_to=task.reply_to,
        state=ending.state,
        reason=ending.reason,
        response=ending.response,
        output=ending.output,
        error=ending.error,
        requests=requests,
        usage=usage or Usage(),
        verification=verification,
        unsaved=run.files.unsaved if run.files else None,
    )
    parent = task.parent if isinstance(task, Submitted) else None
    if parent and isinstance(task, Submitted):
        news = ChildReported(parent.call, result, run.facts, files.for_parent(run, task.plan.workspace))
        run.owe(subjects.TELL_LANE, Tell(f"report {result.result_id}", parent.run, news))
    run.owe(subjects.result_lane(task_key), Reported(result, private=parent is not None))
    return result
