"""Which executor a call is for."""

from headrace import subjects
from headrace.run.state import Run, Turn


def executor_target(run: Run, turn: Turn, *, from_code: bool = False) -> str:
    target = run.home or turn.plan.workspace.home or subjects.ANY_EXECUTOR
    return subjects.nested_target(target) if from_code else target
