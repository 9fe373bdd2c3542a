"""`apply`: one entry's effect on a run."""

from msgspec import structs

from headrace.errors import DamagedError, PrunedError
from headrace.messages import entries
from headrace.messages.entries import Entry, Fact, Order, Outcome, Returned, Started, Submitted
from headrace.messages.retention import Pruned
from headrace.run import budgets, children, files, people, retention
from headrace.run.lanes import is_stray
from headrace.run.reports import report, report_turn
from headrace.run.state import Arrival, Ending, Run, Turn, purpose
from headrace.run.turn import play

CANCELLED = Ending("cancelled", "cancelled")
RETIRED = Ending("cancelled", "retired")
WAITING = Ending("waiting", "needs_input")


def apply(run: Run, entry: Entry) -> Run:
    """Fold `entry` into `run`, in place. Facts must come in their stored order; a repeat does nothing."""
    tail = run.tails.get(entry.lane, 0)
    if entry.seq <= tail:
        return run
    if isinstance(entry.body, Pruned):
        raise PrunedError(run.id)
    if is_stray(run, entry):
        run.tails[entry.lane] = entry.seq
        return run
    if entry.prev != tail or entry.facts > run.facts:
        raise DamagedError(
            f"The journal of run {run.id} has a gap: an entry before sequence {entry.seq} is missing. "
            "Restore the stream from a backup, or start a new run."
        )
    run.tails[entry.lane] = entry.seq
    if isinstance(entry.body, Order):
        run.owed.pop(purpose(entry.body), None)
        return run
    run.facts += 1
    run.seq = entry.seq
    budgets.pass_time(run, entry.at)
    _note(run, entry, entry.body)
    _advance(run)
    retention.release_files(run)
    return run


def _note(run: Run, entry: Entry, fact: Fact) -> None:
    turn, lane = run.turn, entry.lane
    match fact:
        case Started() | entries.Replied() | Returned() | entries.Suspended() | entries.Decided():
            _note_call(run, lane, fact)
        case entries.Failed() | entries.Unknown() | entries.Closed() | entries.Hooked() | entries.Located():
            _note_call(run, lane, fact)
        case Submitted() | entries.Rejected() if fact.task_id in run.task_ids:
            pass
        case Submitted():
            run.arrivals[fact.task_id] = Arrival(entry.at, entry.trace)
            run.start = run.start or fact.start
            _admit(run, fact)
        case entries.Rejected():
            run.arrivals[fact.task_id] = Arrival(entry.at, entry.trace)
            run.result = report(run, fact, Ending("failed", fact.reason, fact.error))
        case entries.Retired():
            run.ended_at = run.ended_at if run.retired else run.now
            run.retired = True
            _cancel(run, RETIRED, None)
        case entries.CancelRequested():
            _cancel(run, CANCELLED, fact.task_id)
        case _ if turn is None:
            pass
        case entries.Answered():
            people.hear(run, turn, fact)
        case entries.ChildReported():
            children.hear(run, turn, fact)
        case entries.Woke() if fact.timer == turn.timer:
            budgets.time_is_up(run, turn)
        case entries.Woke():
            people.expire(run, turn, fact.timer)
        case entries.Moved():
            if fact.task_id == turn.task.task_id and fact.plan.revision != turn.plan.revision:
                _move(run, turn, fact)
        case entries.Requested():
            call = run.calls.get(fact.call)
            if call and call.lane.rpartition(".")[0] == lane.rpartition(".")[0]:
                call.requested.setdefault(fact.key, fact)
        case entries.Faulted():
            if fact.order_seq > turn.since:
                turn.end(Ending("failed", "internal_error", fact.error))


def _note_call(run: Run, lane: str, fact: Started | Outcome) -> None:
    call = run.calls.get(fact.call)
    # A lane says who wrote the entry, so only the ordered role and pool can end a call.
    if run.turn and call and call.lane == lane:
        run.turn.begun = True
        if isinstance(fact, entries.Placed):
            run.home = fact.home or run.home
        if isinstance(fact, Started):
            call.started = True
        else:
            call.outcome = fact
            files.note_outcome(run, run.turn, call, fact)


def _admit(run: Run, task: Submitted) -> None:
    turn = run.turn
    policy = (task.options and task.options.on_busy) or task.plan.behaviour.on_busy
    if run.retired:
        report(run, task, Ending("failed", "run_retired", f"Run {run.id} is retired. Start a new one."))
    elif turn and policy == "refuse" and not task.command:
        report(
            run,
            task,
            Ending("failed", "run_busy", f"Run {run.id} is in a turn. When that ends, send this with a new `task_id`."),
        )
    else:
        (turn.steering if turn and policy == "steer" and _can_join(turn, task) else run.queue).append(task)
        if not task.command or (task.command == "retry" and task.principal):
            run.meet(task.principal, shared=bool(task.parent and task.parent.shared))


def _can_join(turn: Turn, task: Submitted) -> bool:
    """Not if it asks for something that the turn in progress would not give it."""
    return not (task.command or task.output_schema) and turn.generation.overridden(task.options) == turn.generation


def _cancel(run: Run, ending: Ending, task_id: str | None) -> None:
    """One task, or with no id all of them."""
    turn = run.turn
    if turn is None:
        return
    if any(task_id in (None, task.task_id) for task in (turn.task, *turn.joined)):
        turn.end(ending)
    for line in (turn.steering, run.queue):
        for task in [task for task in line if task_id in (None, task.task_id)]:
            line.remove(task)
            report(run, task, ending)


def _move(run: Run, turn: Turn, moved: entries.Moved) -> None:
    """Approvals are withdrawn, given or not: they were for the old code."""
    turn.plan, turn.timer = moved.plan, None
    run.executor_pools.add(moved.plan.pools.executor)
    for request_id, pending in list(turn.requests.items()):
        if pending.request.tool and not pending.child:
            people.close(run, turn, request_id, None)
    children.move(run, turn)
    turn.steering = [structs.replace(task, plan=moved.plan) for task in turn.steering]
    for _ in range(len(run.queue)):
        run.queue.append(structs.replace(run.queue.popleft(), plan=moved.plan))


def _advance(run: Run) -> None:
    """Let the turn go as far as it can, and start the next when it ends."""
    while run.turn or run.queue:
        if not (run.turn and run.flow):
            run.turn = _next_turn(run)
            run.flow = play(run, run.turn)
        turn = run.turn
        try:
            next(run.flow)
        except StopIteration as stop:
            result = report_turn(run, turn, stop.value)
            if turn.is_message or run.result is None:
                run.result, run.last_turn = result, turn
            for request_id in list(turn.requests):
                people.close(run, turn, request_id, None)
            run.queue.extendleft(reversed(turn.steering))  # Too late for that turn, they get their own.
            run.turn = run.flow = None
            run.ended_under, run.ended_at = turn.plan, run.now
        else:
            _wait(run, turn)
            budgets.keep_time(run, turn)
            return


def _next_turn(run: Run) -> Turn:
    task = run.queue.popleft()
    turn = Turn(task, task.plan, since=run.seq, began_at=run.now)
    run.executor_pools.add(task.plan.pools.executor)
    last, before = run.last_task, run.last_turn
    if task.command == "retry" and last and before and run.history and run.result and run.result.state != "completed":
        turn.task = structs.replace(
            last,
            task_id=task.task_id,
            plan=task.plan,
            command="retry",
            metadata=task.metadata or last.metadata,
            reply_to=task.reply_to or last.reply_to,
        )
        turn.earlier_senders = (*before.senders, *filter(None, [task.principal]))
        turn.earlier_steps = before.earlier_steps + before.spent.steps
    return turn


def _wait(run: Run, turn: Turn) -> None:
    """Report when only people can move the turn, and again whenever what it needs of them changes."""
    stuck = bool(turn.requests) and not (run.calls or turn.ending)
    if not (
        stuck and all(child.waits_for and child.waits_for <= turn.requests.keys() for child in turn.children.values())
    ):
        turn.waiting = None
        return
    requests = tuple(pending.request for pending in turn.requests.values())
    if turn.waiting is None or turn.waiting.requests != requests:
        turn.waiting = report_turn(run, turn, WAITING, requests)
