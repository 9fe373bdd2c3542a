"""Child runs. Parent and child each have a journal, and tell each other facts."""

from typing import Any

from msgspec import structs

from headrace import ids, subjects
from headrace.messages.autonomy import REVIEWER
from headrace.messages.base import encode
from headrace.messages.entries import CancelRequested, ChildReported, Moved, Parent, Submitted, Tell
from headrace.messages.retention import Retention
from headrace.messages.revision import Plan
from headrace.messages.wire import Result, TaskOptions
from headrace.run import autonomy, budgets, files, people
from headrace.run.state import Child, Flow, Pending, Run, Turn


def run_child(
    run: Run, turn: Turn, call: str, name: str, text: str, *, ways: int = 1, **fields: Any
) -> Flow[Result | None]:
    """The child's last result, or None if the turn ended before it began. `ways` children share the budget."""
    if turn.ending:
        return None
    child = turn.children[call] = Child(ids.child_run_id(run.id, call), name, f"{run.id}/{call}")
    options = turn.task.options and TaskOptions(runtime_context=turn.task.options.runtime_context)
    above = turn.task.parent.agents if turn.task.parent else ()
    task = Submitted(
        child.task_id,
        text,
        _plan(run, turn, name, ways),
        turn.task.metadata,
        principal=turn.task.principal,
        address=turn.task.address,
        options=options,
        parent=Parent(run.id, call, turn.senders, (*above, turn.plan.agent), bool(run.shared_at)),
        **fields,
    )
    run.owe(subjects.TELL_LANE, Tell(f"start {call}", child.run, task))
    while child.result is None:
        if turn.ending:
            _cancel(run, call, child)
        yield
    del turn.children[call]
    budgets.charge(run, turn, child.result.usage)
    return child.result


def as_text(result: Result) -> str:
    return result.response if result.output is None else encode(result.output).decode()


def hear(run: Run, turn: Turn, report: ChildReported) -> None:
    """A waiting child's requests become the parent's."""
    child = turn.children.get(report.call)
    if child is None or child.result or report.facts <= child.facts:
        return
    child.facts = report.facts
    turn.begun = True
    if report.saved:
        files.take(run, turn, report.saved)
    asked = {request.request_id: request for request in report.result.requests}
    for request_id, pending in list(turn.requests.items()):
        if pending.child == report.call and request_id not in asked:
            people.close(run, turn, request_id, None)
    for request_id, request in asked.items():
        if request_id not in run.decided:
            people.open_request(run, turn, Pending(request, report.call))
    child.waits_for = frozenset(asked)
    if report.result.state != "waiting":
        child.result = report.result


def move(run: Run, turn: Turn) -> None:
    for call, child in turn.children.items():
        if child.name in turn.plan.children:
            moved = Moved(child.task_id, _plan(run, turn, child.name, len(turn.children)))
            run.owe(subjects.TELL_LANE, Tell(f"move {call} {run.facts}", child.run, moved))
        else:
            _cancel(run, call, child)


def _cancel(run: Run, call: str, child: Child) -> None:
    if not child.cancelled:
        child.cancelled = True
        run.owe(subjects.TELL_LANE, Tell(f"cancel {call}", child.run, CancelRequested(child.task_id)))


def _plan(run: Run, turn: Turn, name: str, ways: int) -> Plan:
    """The parent's gates hold for the child too, or handing work to a child would be a way round them."""
    plan, ours = turn.plan.children[name], turn.behaviour.approval
    theirs = plan.behaviour.approval
    approval = structs.replace(
        theirs,
        require=ours.require + theirs.require,
        approvers=theirs.approvers or ours.approvers,
        self_approval=all(each.allows_self for each in (ours, theirs)),
        expire_secs=theirs.expire_secs or people.expire_secs(turn),
    )
    limits = budgets.share(run, turn, plan.behaviour.limits, ways)
    preset = autonomy.stricter(autonomy.preset(turn.plan), plan.behaviour.autonomy)
    plan = structs.replace(plan, behaviour=structs.replace(plan.behaviour, autonomy=preset))
    route = turn.plan.routes.get(name)
    if (route and route.shares_workspace) or (name == REVIEWER and turn.behaviour.self_review != "off"):
        shared = files.workspace_now(run, turn)
        plan = structs.replace(plan, workspace=structs.replace(shared, of_run=shared.of_run or run.id))
    retention = turn.behaviour.retention if plan.behaviour.retention == Retention() else plan.behaviour.retention
    behaviour = structs.replace(plan.behaviour, approval=approval, limits=limits, retention=retention)
    return structs.replace(plan, behaviour=behaviour, caps_above=turn.plan.daily_caps)
