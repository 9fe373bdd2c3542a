"""Which executors a call is for. Among those, `actors/executor/routing.py` finds the one."""

from headrace import subjects
from headrace.messages.autonomy import PLACE
from headrace.messages.entries import CallTool
from headrace.run.calls import perform
from headrace.run.files import workspace_now
from headrace.run.state import Flow, Run, Turn


def executor_target(run: Run, turn: Turn) -> Flow[str]:
    """Until the run has a home its calls go one at a time, or two could land on different executors."""
    while not (run.home or turn.plan.workspace.home):
        if turn.ending or not any(
            call.outcome is None and subjects.role_and_pool(call.lane)[0] == "executor" for call in run.calls.values()
        ):
            return subjects.ANY_EXECUTOR
        yield
    return subjects.HOME_EXECUTOR


def find_home(run: Run, turn: Turn) -> Flow[None]:
    """Before slow calls that claim nothing, so that they need not wait for the first of them to end."""
    if (yield from executor_target(run, turn)) == subjects.ANY_EXECUTOR:
        call = run.next_id()

        def order(lane: int, after: int) -> CallTool:
            return CallTool(call, lane, after, True, tool=PLACE, arguments={}, workspace=workspace_now(run, turn))

        yield from perform(run, turn, "executor", subjects.ANY_EXECUTOR, order)
