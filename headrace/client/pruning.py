"""`Client.prune`, whose code is imported only when it is called."""

from collections.abc import Iterable

from headrace.pruning.report import PruneReport
from headrace.store.deployment import Deployment

Names = str | Iterable[str]


async def prune(
    deployment: Deployment, older_than_secs: float, states: Names, agents: Names, grace_secs: float, dry_run: bool
) -> PruneReport:
    from headrace.pruning import steps
    from headrace.pruning.choice import Choice

    choice = Choice(older_than_secs, _lowered(states), _lowered(agents), grace_secs)
    return await steps.prune(deployment, choice, dry_run=dry_run)


def _lowered(names: Names) -> tuple[str, ...]:
    return tuple(name.lower() for name in ([names] if isinstance(names, str) else names))
