"""Which executors a call is for. Among those, `actors/executor/routing.py` finds the one."""

from headrace import subjects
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
