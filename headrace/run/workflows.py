"""Agents made of other agents: a pipeline, a fan-out, or a choice of one."""

from typing import Any

from headrace.messages.base import encode
from headrace.messages.behaviour import Generation
from headrace.messages.history import Replied, Step, ToolResult
from headrace.messages.revision import Route
from headrace.messages.wire import Result
from headrace.run import budgets, model, people
from headrace.run.arguments import ValidCall
from headrace.run.calls import together
from headrace.run.children import as_text, run_child
from headrace.run.hooks import Watch
from headrace.run.state import Ending, Flow, Run, Turn
from headrace.run.workers import call_back, needs_approval


def play(run: Run, turn: Turn, text: str) -> Flow[Ending]:
    behaviour = turn.behaviour
    if behaviour.parallel:
        ending = yield from _parallel(run, turn, behaviour.parallel, text)
    else:
        stages = behaviour.pipeline or (yield from _choice(run, turn, text))
        ending = yield from _pipeline(run, turn, stages, text)
    if ending.state == "completed":
        run.history.append(Step(run.steps, Replied("", "", ending.response)))
    return ending


def _pipeline(run: Run, turn: Turn, stages: tuple[str, ...], text: str) -> Flow[Ending]:
    """Each stage gets the answer of the one before. The last must fit the turn's schema."""
    output = None
    for position, name in enumerate(stages, 1):
        given = _given(turn) if position == 1 else {}
        if position == len(stages):
            given["output_schema"] = turn.output_schema
        result = yield from _stage(run, turn, name, text, 1, given)
        if result is None:
            break
        text, output = as_text(result), result.output
    return turn.ending or Ending("completed", "finished", response=text, output=output)


def _parallel(run: Run, turn: Turn, names: tuple[str, ...], text: str) -> Flow[Ending]:
    """All get the task. The first that fails ends the turn, which cancels the rest.

    If one can change files that it shares, those that share them take turns, since each builds on the last snapshot.
    """
    if turn.output_schema:
        return Ending("failed", "invalid_output", f"{turn.plan.agent} is a fan-out, whose answer can fit no schema.")
    sharing = {name: route for name in names if (route := turn.plan.routes.get(name)) and route.shares_workspace}
    line = [] if all(route.reads_only for route in sharing.values()) else list(sharing)

    def stage(name: str) -> Flow[Result | None]:
        while name in line[1:]:
            yield
        result = yield from _stage(run, turn, name, text, len(names), _given(turn))
        if name in line:
            line.remove(name)
        return result

    results = yield from together(turn, list(map(stage, names)))
    output = {
        name: result.response if result.output is None else result.output
        for name, result in zip(names, results, strict=True)
        if result
    }
    return turn.ending or Ending("completed", "finished", response=encode(output).decode(), output=output)


def _choice(run: Run, turn: Turn, text: str) -> Flow[tuple[str, ...]]:
    choices = turn.behaviour.route
    if "choose" in turn.plan.callbacks:
        decided = yield from call_back(run, turn, "choose", text)
        name = decided and decided.text
    elif ending := budgets.exhausted(run, turn):
        turn.end(ending)
        return ()
    else:
        reply = yield from model.ask(run, turn, Generation(active_tools=choices, tool_choice="required"), None)
        name = reply.tool_calls[0].name if reply and reply.tool_calls else None
    if name and name in choices:
        return (name,)
    turn.end(Ending("failed", "no_route", f"The choice was {name!r}, and `route` has: {', '.join(choices)}."))
    return ()


def _stage(run: Run, turn: Turn, name: str, text: str, ways: int, given: dict[str, Any]) -> Flow[Result | None]:
    if ending := budgets.exhausted(run, turn, steps=False):
        turn.end(ending)
    watch = yield from _admit(run, turn, name, text)
    if name not in turn.plan.children:
        turn.end(Ending("failed", "child_failed", f"The revision that the run was moved to has no agent {name}."))
    result = yield from run_child(
        run, turn, watch.call.id, name, watch.call.arguments.get("task", ""), ways=ways, **given
    )
    if result and turn.proof:
        route = turn.plan.routes.get(name, Route("agent"))
        turn.proof.add_stage(name, result.verification, shares=route.shares_workspace, writes=not route.reads_only)
    if result and turn.behaviour.hooks:  # No model reads their notes.
        done = result.state == "completed"
        yield from watch.after(ToolResult(as_text(result)) if done else ToolResult(result.error or "", "failed"))
    if result and result.state != "completed":
        error = f"{name} {result.state} in run {result.run_id} ({result.reason}). {result.error or ''}"
        turn.end(Ending("failed", "child_failed", error.strip()))
    return None if turn.ending else result


def _admit(run: Run, turn: Turn, name: str, text: str) -> Flow[Watch]:
    """Hooks and approval, as for a model's call of a child. A refusal ends the turn."""
    while True:
        plan = turn.plan
        call = ValidCall(run.next_id(), name, Route("agent", risk="read_only"), {"task": text})  # Its calls are rated.
        watch = Watch(run, turn, call)
        refusal = None if turn.ending else (yield from _refusal(run, turn, watch))
        if not (refusal or turn.ending) and turn.plan is plan:
            yield from watch.before()
        if turn.ending or turn.plan is plan:  # Otherwise it was moved, and the new code decides afresh.
            if refusal and not turn.ending:
                turn.end(Ending("failed", "denied", refusal))
            return watch


def _refusal(run: Run, turn: Turn, watch: Watch) -> Flow[str | None]:
    plan, name = turn.plan, watch.call.tool
    if veto := (yield from watch.screen()):
        return f"{name}: {veto.text}"
    call = watch.call
    if call.arguments.keys() != {"task"} or not isinstance(call.arguments["task"], str):
        return f"A hook changed the arguments of {name}, which takes only a `task` that is text."
    if turn.ending or turn.plan is not plan or not (why := (yield from needs_approval(run, turn, call))):
        return None
    answer = yield from people.decision(run, turn, people.raise_gate(run, turn, call, why))
    return None if answer and answer.approved else f"{name} needs approval. {people.refused(answer)}"


def _given(turn: Turn) -> dict[str, Any]:
    return {"context": turn.task.context, "files": turn.task.files}
