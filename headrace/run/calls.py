"""The supervisor's half of the call protocol: order a call on a free lane and wait for its outcome."""

from collections.abc import Callable, Sequence
from itertools import count

from headrace import subjects
from headrace.messages.entries import CallOrder, Closed, Failed, Outcome
from headrace.run.state import Ending, Flow, OpenCall, Run, T, Turn, purpose

MAX_PARALLEL_CALLS = 16


def perform(
    run: Run,
    turn: Turn,
    role: subjects.Role,
    target: str,
    order: Callable[[int, int], CallOrder],
    *,
    spare: str = "",
) -> Flow[tuple[Outcome, bool]]:
    """The outcome of `order(lane, after)`, and whether a worker had claimed it.

    A `Failed` outcome ends the turn, unless its reason is `spare`.
    """
    plan = turn.plan
    pool = plan.pools.of(role)
    busy = {call.lane for call in run.calls.values()}
    number = next(n for n in count() if subjects.call_lane(role, pool, n) not in busy)
    lane = subjects.call_lane(role, pool, number)
    body = order(number, run.tails.get(lane, 0))
    closing = Closed(body.call)
    if turn.ending:
        return closing, False

    call = run.calls[body.call] = OpenCall(lane)
    run.owe(subjects.order_lane(role, pool, target), body)
    while call.outcome is None:
        if turn.ending or (role == "host" and turn.plan.code != plan.code):
            # Another supervisor may still write the order. The closed lane makes that harmless.
            run.owed.pop(purpose(body), None)
            run.owe(lane, closing)
        yield
    del run.calls[body.call]
    run.owed.pop(purpose(body), None)
    run.owed.pop(purpose(closing), None)
    if isinstance(call.outcome, Failed) and call.outcome.reason != spare:
        turn.end(Ending("failed", call.outcome.reason, call.outcome.error))
    return call.outcome, call.started


def together(turn: Turn, flows: Sequence[Flow[T]]) -> Flow[list[T]]:
    """Run flows side by side, a bounded number at a time. Their results keep their order."""
    results: dict[int, T] = {}
    active: list[int] = []
    upcoming = 0
    while True:
        ending = turn.ending
        room = MAX_PARALLEL_CALLS - len(active)
        active += range(upcoming, upcoming := min(upcoming + room, len(flows)))
        before = len(active)
        for index in list(active):
            try:
                next(flows[index])
            except StopIteration as stop:
                results[index] = stop.value
                active.remove(index)
        if len(results) == len(flows):
            return [results[index] for index in range(len(flows))]
        # A flow that ended made room for the next, or ended the turn, which the others must hear now.
        if turn.ending is ending and (len(active) == before or upcoming == len(flows)):
            yield
