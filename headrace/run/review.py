"""Self-review: before a turn that changed files ends, a child that can only read looks at the diff."""

from typing import Any

from headrace.messages.autonomy import DIFF, MARK, REVIEWER
from headrace.messages.fences import tagged
from headrace.messages.history import Note, ToolResult
from headrace.run import budgets, people
from headrace.run.arguments import ValidCall
from headrace.run.children import run_child
from headrace.run.state import Baseline, Flow, Run, Turn
from headrace.run.workers import ERRAND, call_tool

MAX_FINDINGS = 20
MAX_FINDING_CHARS = 2000
MAX_TASK_CHARS = 20_000

_FINDINGS = (
    "A reviewer has read the changes of this turn. Check each finding, mend what is really wrong, and then give your "
    "whole answer again. There is no second review."
)
_NOT_REVIEWED = "The changes of this turn could not be reviewed. {}\nGive your whole answer again, and say so in it."


def begin(run: Run, turn: Turn) -> Flow[None]:
    """Mark the files as they are. A retry is the same message, and keeps the mark and the review that it has had."""
    if turn.task.command != "retry":
        run.baseline = None
    if turn.behaviour.self_review != "off" and run.baseline is None:
        name = run.next_id()
        result = yield from _order(run, turn, name, MARK, name=name)
        if not turn.ending:
            run.baseline = Baseline(name, None if result.status == "ok" else result.text)


def sends_back(run: Run, turn: Turn) -> Flow[bool]:
    """Whether the review has left the model something to read. With no budget left to act on it, there is none."""
    baseline = run.baseline
    if baseline is None or baseline.reviewed or turn.behaviour.self_review == "off" or budgets.exhausted(run, turn):
        return False
    note = _NOT_REVIEWED.format(baseline.error) if baseline.error else (yield from _review(run, turn, baseline))
    if turn.ending:
        return False
    baseline.reviewed = True
    if note:
        run.history.append(Note(note))
    return bool(note)


def _review(run: Run, turn: Turn, baseline: Baseline) -> Flow[str | None]:
    mode = turn.behaviour.self_review
    diff = yield from _order(run, turn, run.next_id(), DIFF, since=baseline.name, skip_small=mode == "auto")
    if diff.status != "ok":
        return _NOT_REVIEWED.format(diff.text)
    if not diff.text or (mode == "ask" and not (yield from _agreed(run, turn, diff.text))):
        return None
    if REVIEWER not in turn.plan.children:  # The turn has moved to a revision without one.
        return None
    asked = "\n\n".join(task.text for task in (turn.task, *turn.joined))[:MAX_TASK_CHARS]
    brief = f"{tagged('task', asked)}\n\n{tagged('diff', diff.text)}"
    result = yield from run_child(run, turn, run.next_id(), REVIEWER, brief)
    if result is None:
        return None
    match result.output:
        case {"findings": list(findings)} if result.state == "completed":
            listed = "\n".join(f"- {str(each)[:MAX_FINDING_CHARS]}" for each in findings[:MAX_FINDINGS])
            return f"{_FINDINGS}\n\n{tagged('findings', listed)}" if findings else None
        case _:
            return _NOT_REVIEWED.format(f"The reviewer {result.state} ({result.reason}).")


def _agreed(run: Run, turn: Turn, diff: str) -> Flow[bool]:
    call = ValidCall(run.next_id(), REVIEWER, ERRAND, {})
    prompt = f"Have this turn's changes reviewed before it ends? ({diff.splitlines()[0]})"
    answer = yield from people.decision(run, turn, people.raise_request(run, turn, call, "approval", prompt))
    return bool(answer and answer.approved)


def _order(run: Run, turn: Turn, call_id: str, tool: str, /, **arguments: Any) -> Flow[ToolResult]:
    return (yield from call_tool(run, turn, ValidCall(call_id, tool, ERRAND, arguments)))[1]
