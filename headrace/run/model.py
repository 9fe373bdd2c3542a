"""Getting a step's reply, and compacting the history when it has outgrown the model."""

from headrace.messages.behaviour import Generation
from headrace.messages.entries import CallModel, Closed, Failed, Outcome, Submitted
from headrace.messages.history import Note, Replied, Step
from headrace.run import budgets
from headrace.run.calls import perform
from headrace.run.state import Ending, Flow, Item, Run, Turn
from headrace.run.workers import order_callback

OVERFLOW = "context_overflow"
MAX_COMPACTIONS = 3
"""For one step."""
SUMMARY = "The conversation so far was too long, and this summary stands in its place:\n\n"

_KEPT_SHARE = 4
"""A first compaction leaves up to a quarter of the history as it is, and later ones leave none."""


def ask(run: Run, turn: Turn, generation: Generation | None, model: str | None) -> Flow[Replied | None]:
    """The reply, or None if the turn is ending."""
    attempts = 0
    while not turn.ending:
        run.steps += 1
        if "loop" in turn.plan.callbacks:
            outcome = yield from order_callback(run, turn, str(run.steps), "loop")
        else:
            outcome = yield from _call(run, turn, str(run.steps), generation=generation, model=model)
        match outcome:
            case Replied():
                budgets.charge(run, turn, outcome.usage, outcome)
                return outcome
            case Failed() if outcome.reason == OVERFLOW:
                shrunk = False
                while not (shrunk or turn.ending) and attempts < MAX_COMPACTIONS:
                    shrunk = yield from compact(run, turn, attempts)
                    attempts += 1
                if not shrunk:
                    turn.end(Ending("failed", OVERFLOW, f"{outcome.error} Compacting the history did not help."))
            case Closed():
                pass
            case _:
                turn.end(Ending("failed", "internal_error", "The call for a reply ended without one."))
    return None


def compact(run: Run, turn: Turn, attempt: int) -> Flow[bool]:
    """Put a summary in place of the older history, if that makes it shorter. The turn's own messages stay."""
    sizes = [size(item) for item in run.history]
    cut, room = len(sizes), 0 if attempt else sum(sizes) // _KEPT_SHARE
    while cut and (room := room - sizes[cut - 1]) > 0:
        cut -= 1
    own = {task.task_id for task in (turn.task, *turn.joined)}
    if turn.task.command == "retry" and run.last_task:
        own.add(run.last_task.task_id)
    kept: list[Item] = [item for item in run.history[:cut] if isinstance(item, Submitted) and item.task_id in own]
    if len(kept) == cut:
        return False
    outcome = yield from _call(run, turn, run.next_id(), summarise=cut, attempt=attempt)
    if not isinstance(outcome, Replied):
        return False
    budgets.charge(run, turn, outcome.usage)
    shorter = [Note(SUMMARY + outcome.text), *kept]
    if not outcome.text.strip() or sum(map(size, shorter)) >= sum(sizes[:cut]):
        return False
    run.rewrite(shorter + run.history[cut:])
    return True


def size(item: Item) -> int:
    """In characters. An attached file counts as a page of text."""
    match item:
        case Submitted():
            return len(item.text) + 4000 * len(item.files)
        case Note():
            return len(item.text)
        case Step():
            calls = sum(len(call.name) + len(call.arguments) for call in item.reply.tool_calls)
            return len(item.reply.text) + calls + sum(len(result.text) for result in item.results)


def _call(
    run: Run,
    turn: Turn,
    call: str,
    *,
    generation: Generation | None = None,
    model: str | None = None,
    summarise: int = 0,
    attempt: int = 0,
) -> Flow[Outcome]:
    def order(lane: int, after: int) -> CallModel:
        return CallModel(call, lane, after, True, generation, model, summarise, attempt)

    return (yield from perform(run, turn, "model", turn.plan.agent, order, spare=OVERFLOW))[0]
