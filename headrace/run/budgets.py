"""What a turn and its run have spent, against their limits."""

from msgspec import structs

from headrace import subjects
from headrace.messages.behaviour import Budget, Limits
from headrace.messages.entries import Wake
from headrace.messages.history import Replied
from headrace.messages.wire import Usage
from headrace.run.state import Ending, Run, Spent, Turn

_REASONS = {
    "max_steps": "out_of_iterations",
    "max_secs": "time_budget",
    "max_tokens": "token_budget",
    "max_cost_usd": "cost_budget",
    "max_output_chars": "output_budget",
}


def charge(run: Run, turn: Turn, usage: Usage, step: Replied | None = None) -> None:
    for spent in (turn.spent, run.spent):
        spent.usage += usage
        spent.known_cost_usd += usage.cost_usd or 0
        if step:
            spent.steps += 1
            spent.output_chars += len(step.text) + sum(len(call.arguments) for call in step.tool_calls)


def pass_time(run: Run, at: float) -> None:
    if run.turn and not run.turn.waiting and at > run.now:
        run.turn.spent.secs += at - run.now
        run.spent.secs += at - run.now
    run.now = max(run.now, at)


def exhausted(run: Run, turn: Turn, *, steps: bool = True) -> Ending | None:
    """Why nothing more may be spent. Without `steps`, for work that takes no step of this run's."""
    for section, budget, spent in _scopes(run, turn):
        for key in _REASONS:
            limit = getattr(budget, key)
            if limit is None or (key == "max_steps" and not steps):
                continue
            if key == "max_cost_usd" and turn.spent.usage.cost_usd is None:
                error = f"{section} max_cost_usd cannot be kept, since a price is unknown. Set it in [models.NAME]."
                return Ending("failed", "cost_unknown", error)
            if _used(spent, key) >= limit:
                return _reached(turn, key, spent is run.spent)
    return None


def keep_time(run: Run, turn: Turn) -> None:
    """Have a timer stand for the time budget for as long as the turn is not waiting."""
    if turn.waiting:
        turn.timer = None
    elif turn.timer is None and (secs := _left(run, turn, "max_secs")) is not None:
        turn.timer = f"time-{run.facts}"
        run.owe(subjects.WAKE_LANE, Wake(turn.timer, run.now + secs))


def time_is_up(run: Run, turn: Turn) -> None:
    _, whole_run = min(
        (budget.max_secs - spent.secs, spent is run.spent) for _, budget, spent in _scopes(run, turn) if budget.max_secs
    )
    turn.end(_reached(turn, "max_secs", whole_run))


def share(run: Run, turn: Turn, limits: Limits, ways: int) -> Limits:
    """A child's limits, cut to its part of what the parent has left. A parent out of time cancels it."""
    changes: dict[str, float] = {}
    for key, least in (("max_tokens", 1), ("max_cost_usd", 1e-9)):
        if (left := _left(run, turn, key)) is not None:
            amount = max(type(least)(left / ways), least)
            changes[key] = min(amount, getattr(limits, key) or amount)
    return structs.replace(limits, **changes)


def _reached(turn: Turn, key: str, whole_run: bool) -> Ending:
    limits = turn.behaviour.limits
    if whole_run:
        error = f"The run has reached [limits.run] {key} = {getattr(limits.run, key)}. Raise that, then continue it."
        return Ending("failed", f"run_{_REASONS[key]}", error)
    error = f"The turn has reached [limits] {key} = {getattr(limits, key)}. Continue the run, or raise that."
    return Ending("failed", _REASONS[key], error)


def _left(run: Run, turn: Turn, key: str) -> float | None:
    scopes = [(getattr(budget, key), _used(spent, key)) for _, budget, spent in _scopes(run, turn)]
    return min((limit - used for limit, used in scopes if limit is not None), default=None)


def _scopes(run: Run, turn: Turn) -> tuple[tuple[str, Budget, Spent], ...]:
    limits = turn.behaviour.limits
    return ("[limits.run]", limits.run, run.spent), ("[limits]", limits, turn.spent)


def _used(spent: Spent, key: str) -> float:
    if key == "max_tokens":
        return spent.usage.input_tokens + spent.usage.output_tokens
    if key == "max_cost_usd":
        return spent.known_cost_usd
    used: float = getattr(spent, key.removeprefix("max_"))
    return used
