"""The first turn of a fork."""

from headrace.messages.entries import Origin
from headrace.run.state import Ending, Run


def begin(run: Run, origin: Origin) -> Ending:
    """Requests, approvals, children and spending stay with the origin."""
    run.rewrite(list(origin.history))
    run.steps, run.files, run.skills = origin.step, origin.files, dict.fromkeys(origin.skills)
    for principal in origin.principals:  # Whose memories may be recalled depends on who has written here.
        run.meet(principal)
    return Ending("completed", "forked")
