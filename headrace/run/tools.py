"""From the tool calls in a model's reply to one result for each: check, repair, gate, run."""

from dataclasses import dataclass
from itertools import groupby

from headrace.messages.behaviour import Generation
from headrace.messages.entries import Suspended
from headrace.messages.history import Replied, ToolCall, ToolResult
from headrace.messages.revision import Plan
from headrace.run import builtins, evidence, people
from headrace.run.arguments import CUT_OFF, ValidCall, check, invalid, not_run
from headrace.run.calls import together
from headrace.run.hooks import Watch
from headrace.run.state import Flow, Pending, Run, Turn
from headrace.run.workers import MOVED, NOT_RUN, call_back, call_tool, needs_approval, open_proof

UNAPPROVED = "This call needs approval, and was not run."


@dataclass(frozen=True, slots=True)
class _Batch:
    run: Run
    turn: Turn
    plan: Plan
    """The one that the model's calls were checked and gated under. They run under no other."""
    active: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class _Ready:
    call: ValidCall
    gate: Pending | None
    repaired: bool
    screened: bool = True
    """False while hooks may yet veto or modify it. It is gated after them."""


def active_tools(plan: Plan, generation: Generation) -> tuple[str, ...]:
    """A task or a step can narrow the agent's `active_tools`, and never widen them."""
    lists = [names for names in (plan.behaviour.active_tools, generation.active_tools) if names is not None]
    return tuple(name for name in plan.routes if all(name in names for names in lists))


def run_calls(run: Run, turn: Turn, reply: Replied, generation: Generation) -> Flow[list[ToolResult]]:
    """Every approval is asked for at once. Then neighbours that only read run together, and the others alone."""
    active = () if generation.tool_choice == "none" else active_tools(turn.plan, generation)
    batch = _Batch(run, turn, turn.plan, active)
    prepared: list[_Ready | ToolResult] = []
    for position, call in enumerate(reply.tool_calls, 1):
        # Cut arguments can be valid, as when none had come yet. So the last call of a cut reply never runs.
        cut = reply.finish != "stop" and position == len(reply.tool_calls)
        prepared.append(invalid(CUT_OFF) if cut else (yield from _prepare(batch, f"{reply.call}.{position}", call)))

    results: list[ToolResult] = []
    for beside, group in groupby(prepared, lambda each: isinstance(each, _Ready) and each.call.route.reads_only):
        neighbours = list(group)
        if beside:
            ways = sum(isinstance(each, _Ready) and each.call.route.role == "agent" for each in neighbours)
            results += yield from together(turn, [_run(batch, each, ways) for each in neighbours])
        else:
            for each in neighbours:
                results.append((yield from _run(batch, each, 1)))
    if results and turn.proof and not turn.proof.told:
        results[-1] = evidence.told(turn, results[-1])
    return results


def run_own(run: Run, turn: Turn, call_id: str, made: ToolCall) -> Flow[ToolResult]:
    """A call that the run logic makes, under the same hooks and approvals as the model's."""
    batch = _Batch(run, turn, turn.plan, tuple(turn.plan.routes))
    return (yield from _run(batch, (yield from _prepare(batch, call_id, made, repaired=True)), 1))


def _prepare(batch: _Batch, call_id: str, made: ToolCall, *, repaired: bool = False) -> Flow[_Ready | ToolResult]:
    call = check(batch.plan, batch.active, call_id, made)
    if isinstance(call, ToolResult):
        return call if repaired or call.text == CUT_OFF else (yield from _repair(batch, call_id, made, call))
    if batch.plan.behaviour.hooks and Watch(batch.run, batch.turn, call).can_veto:
        return _Ready(call, None, repaired, screened=False)
    return (yield from _gate(batch, call, repaired))


def _gate(batch: _Batch, call: ValidCall, repaired: bool) -> Flow[_Ready]:
    gated = yield from needs_approval(batch.run, batch.turn, call)
    current = batch.turn.plan is batch.plan and not batch.turn.ending
    return _Ready(call, people.raise_gate(batch.run, batch.turn, call, gated) if gated and current else None, repaired)


def _repair(batch: _Batch, call_id: str, made: ToolCall, error: ToolResult) -> Flow[_Ready | ToolResult]:
    """Once. What comes back is checked and gated like the model's own call."""
    decided = yield from call_back(batch.run, batch.turn, "repair", error.text, ToolCall(made.name, made.arguments))
    if decided is None or decided.tool_call is None:
        return error
    return (yield from _prepare(batch, f"{call_id}r", decided.tool_call, repaired=True))


def _run(batch: _Batch, ready: _Ready | ToolResult, ways: int) -> Flow[ToolResult]:
    if isinstance(ready, ToolResult):
        return ready
    run, turn, call = batch.run, batch.turn, ready.call
    watch = Watch(run, turn, call) if batch.plan.behaviour.hooks else None
    if watch and not ready.screened and turn.plan is batch.plan:
        # Only now, so that the hooks see the files as the calls before this one have left them.
        if (veto := (yield from watch.screen())) and turn.plan is batch.plan:
            return veto
        ready = yield from _gate(batch, call := watch.call, ready.repaired)
    answer = (yield from people.decision(run, turn, ready.gate)) if ready.gate else None
    if watch and turn.plan is batch.plan and (not ready.gate or (answer and answer.approved)):
        yield from watch.before()
    if turn.ending or turn.plan is not batch.plan:
        return not_run(NOT_RUN if turn.ending else MOVED)
    if ready.gate and not (answer and answer.approved):
        return not_run(f"{UNAPPROVED} {people.refused(answer)}")

    if call.route.role in ("builtin", "agent"):
        if call.route.shares_workspace:
            yield from open_proof(run, turn)
            evidence.act(turn, call)
        result = yield from builtins.carry_out(run, turn, call, ways)
    else:
        outcome, result = yield from call_tool(run, turn, call, batch.active)
        if isinstance(outcome, Suspended):
            result = yield from people.ask(run, turn, call, outcome.kind, outcome.prompt, outcome.options)
    if result.status == "invalid" and not ready.repaired:
        return (yield from _run(batch, (yield from _repair(batch, call.id, call.as_made(), result)), ways))
    if result.succeeded:
        turn.succeeded.add(call.tool)
    return (yield from watch.after(result)) if watch else result
