"""Calls that a host or an executor carries out, and the calls that their code asks for meanwhile."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from itertools import islice
from typing import Literal

from headrace import subjects
from headrace.messages.autonomy import ERRANDS
from headrace.messages.base import encode
from headrace.messages.behaviour import Rule
from headrace.messages.entries import (
    CallBack,
    Callback,
    CallOrder,
    CallTool,
    Closed,
    Decided,
    Deliver,
    Failed,
    Outcome,
    Requested,
    Returned,
    Suspended,
)
from headrace.messages.fences import tagged
from headrace.messages.history import Status, ToolCall, ToolResult
from headrace.messages.mcp import undotted
from headrace.messages.revision import Route
from headrace.messages.verification import OPEN, Opening
from headrace.run import autonomy, evidence, mcp
from headrace.run.arguments import ValidCall, not_run
from headrace.run.calls import perform
from headrace.run.files import workspace_now
from headrace.run.hooks import Watch
from headrace.run.placement import executor_target
from headrace.run.state import Flow, Run, Turn

UNKNOWN = (
    "The outcome of this call is unknown: its worker was lost after the call had started. It was not run "
    "again. It may have taken effect in full, in part or not at all, so check before you repeat it."
)
INTERRUPTED = "This call was cancelled while it ran. It may have taken effect in part."
NOT_RUN = "This call was cancelled before it started."
MOVED = "This call was not run: the agent was upgraded before it started. Make it again if it is still needed."

CODE_TOOL = "run_python"
MAX_NESTED_CALLS = 1000
ERRAND = Route("executor", reads_only=True, replay_safe=True)

WorkerRole = Literal["executor", "host"]


def call_tool(
    run: Run, turn: Turn, call: ValidCall, active: tuple[str, ...] = (), *, from_code: bool = False
) -> Flow[tuple[Outcome, ToolResult]]:
    """`active` are the tools that the model's own code may call from it."""
    route = call.route
    role: WorkerRole = "executor" if route.role == "executor" else "host"
    remote = mcp.target(turn, call.tool)
    if role == "executor" and call.tool not in ERRANDS and not (remote and call.route.reads_only):
        yield from open_proof(run, turn)

    def order(lane: int, after: int) -> CallTool:
        workspace = workspace_now(run, turn) if role == "executor" else None
        return CallTool(
            call.id,
            lane,
            after,
            route.replay_safe,
            tool=call.tool,
            arguments=call.arguments,
            workspace=workspace,
            mcp=remote,
            checking=evidence.checking(turn, call),
        )

    outcome, started = yield from _serving(run, turn, role, call.id, order, active)
    evidence.note(turn, call, outcome, started)
    match outcome:
        case Returned():
            failed = outcome.is_error and outcome.exit_code is None
            status: Status = "invalid" if outcome.invalid else "failed" if failed else "ok"
            text = tagged("untrusted_output", outcome.text) if remote and not from_code else outcome.text
            return outcome, ToolResult(text, status, outcome.exit_code)
        case Failed():
            return outcome, ToolResult(outcome.error, "failed")
        case Closed() if started or route.replay_safe:
            return outcome, ToolResult(INTERRUPTED, "failed")
        case Closed():
            return outcome, not_run(NOT_RUN if turn.ending else MOVED)
        case _:
            return outcome, ToolResult(UNKNOWN, "failed")


def open_proof(run: Run, turn: Turn) -> Flow[None]:
    """Fix the turn's lanes and mark its files, once, before any of its calls can change them."""
    proof = turn.proof
    if proof is None or proof.opening:
        return
    if proof.is_opening:
        while not (proof.opening or turn.ending):
            yield
        return
    proof.is_opening, proof.opening = True, evidence.evident_opening(run, turn, proof)
    if proof.opening is None:
        _, result = yield from call_tool(run, turn, ValidCall(run.next_id(), OPEN, ERRAND, {}))
        if not turn.ending:
            proof.opening = evidence.answer_in(result, Opening) or Opening(proof.lanes, error=result.text)


def call_back(
    run: Run, turn: Turn, callback: Callback, text: str | None = None, tool_call: ToolCall | None = None
) -> Flow[Decided | None]:
    """What the callback returned. None if the agent has none, or if the turn is ending."""
    while callback in turn.plan.callbacks and not turn.ending:
        outcome = yield from order_callback(run, turn, run.next_id(), callback, text, tool_call)
        if not isinstance(outcome, Closed):  # Or else the turn moved, and the new code is asked.
            return outcome if isinstance(outcome, Decided) else None
    return None


def order_callback(
    run: Run, turn: Turn, call: str, callback: Callback, text: str | None = None, tool_call: ToolCall | None = None
) -> Flow[Outcome]:
    def order(lane: int, after: int) -> CallBack:
        return CallBack(call, lane, after, True, callback=callback, text=text, tool_call=tool_call)

    return (yield from _serving(run, turn, "host", call, order, ()))[0]


def needs_approval(run: Run, turn: Turn, call: ValidCall, *, from_code: bool = False) -> Flow[str | None]:
    """Why a person must approve the call, if one must."""
    if any(_matches(rule, call) for rule in turn.behaviour.approval.require):
        return "A rule in [approval] require matches it."
    rating = None
    if autonomy.needs_rating(turn.plan, call):
        _, result = yield from call_tool(run, turn, autonomy.rating_call(run.next_id(), call), from_code=from_code)
        rating = autonomy.rating_in(result)
    if objection := autonomy.objection(turn.plan, call, rating):
        return objection
    return "The tool itself asks for approval." if (yield from _tool_asks(run, turn, call)) else None


def _tool_asks(run: Run, turn: Turn, call: ValidCall) -> Flow[bool]:
    if call.route.approval == "always":
        return True
    if call.route.approval == "never":
        return False
    if turn.plan.routes.get(call.tool) == call.route:
        order = order_callback(run, turn, run.next_id(), "needs_approval", tool_call=call.as_made())
        outcome = yield from order
        return not isinstance(outcome, Decided) or outcome.yes
    return True


def _matches(rule: str | Rule, call: ValidCall) -> bool:
    if isinstance(rule, str):
        return fnmatchcase(call.tool, undotted(rule))
    return fnmatchcase(call.tool, undotted(rule.tool)) and all(
        name in call.arguments and re.search(pattern, _text(call.arguments[name]))
        for name, pattern in rule.arguments.items()
    )


def _text(value: object) -> str:
    return value if isinstance(value, str) else encode(value).decode()


def _serving(
    run: Run,
    turn: Turn,
    role: WorkerRole,
    call_id: str,
    order: Callable[[int, int], CallOrder],
    active: tuple[str, ...],
) -> Flow[tuple[Outcome, bool]]:
    """`perform`, and meanwhile the calls that the worker asks for, one at a time."""
    target = (yield from executor_target(run, turn)) if role == "executor" else str(turn.plan.code)
    main: Flow[tuple[Outcome, bool]] | None = perform(run, turn, role, target, order)
    nested: Flow[None] | None = None
    served = 0
    while True:
        ending = turn.ending
        if main:
            try:
                next(main)
            except StopIteration as stop:
                main, done = None, stop.value
        if main and not nested and len(requested := run.calls[call_id].requested) > served:
            served += 1
            nested = _nested(run, turn, role, next(islice(requested.values(), served - 1, None)), served, active)
        if nested and next(nested, True):
            nested = None
        elif not (main or nested):
            return done  # type: ignore[no-any-return]
        elif turn.ending is ending:
            yield


def _nested(
    run: Run, turn: Turn, role: WorkerRole, request: Requested, number: int, active: tuple[str, ...]
) -> Flow[None]:
    """A host's code is the operator's own and may use the sandbox. The model's code has the model's rights."""
    plan = turn.plan
    route = plan.routes.get(request.tool)
    allowed = [
        name
        for name, each in plan.routes.items()
        if name != CODE_TOOL and (each.role == "executor" if role == "host" else _by_worker(name, each.role, active))
    ]
    if number > MAX_NESTED_CALLS:
        result = not_run(f"One call can make at most {MAX_NESTED_CALLS} further calls.")
    elif route is None or request.tool not in allowed:
        result = not_run(f"The tool {request.tool!r} cannot be called from code. These can: {', '.join(allowed)}.")
    else:
        call = ValidCall(f"{request.call}.{number}", request.tool, route, request.arguments)
        result = yield from _for_code(run, turn, call, by_model=role == "executor")
    run.owe(subjects.delivery_lane(role, plan.pools.of(role)), Deliver(request.call, request.key, result))


def _for_code(run: Run, turn: Turn, call: ValidCall, *, by_model: bool) -> Flow[ToolResult]:
    plan = turn.plan
    watch = Watch(run, turn, call, from_code=True) if by_model and plan.behaviour.hooks else None
    if watch and (veto := (yield from watch.screen())):
        return veto
    call = watch.call if watch else call
    if by_model and (yield from needs_approval(run, turn, call, from_code=True)):
        return not_run(f"This call needs approval, so code cannot make it. Call {call.tool} directly.")
    if watch and turn.plan is plan:
        yield from watch.before()
    if turn.plan is not plan:
        return not_run(MOVED)
    outcome, result = yield from call_tool(run, turn, call, from_code=by_model)
    if isinstance(outcome, Suspended):
        result = ToolResult(f"{call.tool} has a question for a person, so call it directly.", "failed")
    return (yield from watch.after(result)) if watch else result


def _by_worker(name: str, role: str, active: tuple[str, ...]) -> bool:
    return name in active and role in ("executor", "host")
