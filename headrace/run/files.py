"""What the run logic knows of a run's files."""

from msgspec import structs

from headrace.messages.revision import Workspace
from headrace.run.state import Run, Turn


def workspace_now(run: Run, turn: Turn) -> Workspace:
    """For an order to an executor."""
    planned = turn.plan.workspace
    return structs.replace(planned, home=run.home or planned.home)
