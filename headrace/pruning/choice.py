"""Which runs are to be pruned."""

from dataclasses import dataclass

from headrace.errors import UsageError
from headrace.pruning.survey import Seen

STATES = ("completed", "failed", "cancelled", "retired")


@dataclass(frozen=True, slots=True)
class Choice:
    older_than_secs: float
    states: tuple[str, ...]
    agents: tuple[str, ...]
    grace_secs: float

    def __post_init__(self) -> None:
        if not (self.older_than_secs >= 0 and self.grace_secs >= 0):
            raise UsageError("An age and a grace period must be 0 or more seconds.")
        for state in self.states:
            if state not in STATES:
                raise UsageError(f"Only runs that have ended are pruned, and not {state!r}. Give: {', '.join(STATES)}.")

    @property
    def is_narrowed(self) -> bool:
        return bool(self.states or self.agents)

    def families(self, runs: dict[str, Seen], now: float, awaited: set[str]) -> list[list[Seen]]:
        """Each is a run and then those below it. `awaited` has the ids of runs and the keys of tasks in the queue."""
        below: dict[str | None, list[Seen]] = {}
        for run in runs.values():
            below.setdefault(run.parent if run.parent in runs else None, []).append(run)

        def is_over(run: Seen) -> bool:
            is_awaited = run.id in awaited or not awaited.isdisjoint(run.tasks)
            return run.has_ended and run.last_at <= now - self.older_than_secs and not is_awaited

        chosen = []
        for top in below.get(None, ()):
            family = [top]
            for member in family:
                family += below.get(member.id, ())
            # A family whose top is sealed is what an earlier prune left undone.
            if top.sealed or (self._takes(top) and all(map(is_over, family))):
                chosen.append([member for member in family if not member.is_removed])
        return [family for family in chosen if family]

    def _takes(self, run: Seen) -> bool:
        return run.state in (self.states or STATES) and (not self.agents or run.agent in self.agents)
