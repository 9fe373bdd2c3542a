"""One turn: ask the model, run its calls, and go round until it answers."""

from msgspec import structs

from headrace.messages.behaviour import Generation
from headrace.messages.entries import Callback, Decided
from headrace.messages.history import Note, Step
from headrace.run import budgets, evidence, files, forks, hooks, mcp, model, review, stopping, verification, workflows
from headrace.run.state import Ending, Flow, Run, Turn
from headrace.run.tools import run_calls
from headrace.run.workers import call_back

GO_ON = "That answer was not accepted as the end of the task. Go on."
MAX_INVALID_STEPS = 3
"""Steps in a row in which no call was valid."""


def play(run: Run, turn: Turn) -> Flow[Ending]:
    task, behaviour = turn.task, turn.behaviour
    if task.command == "clear" or not (behaviour.history or task.command):
        run.rewrite([])
        run.skills.clear()
    match task.command:
        case "clear":
            return Ending("completed", "cleared")
        case "fork":
            assert task.origin
            return forks.begin(run, task.origin)
        case "compact":
            if ending := budgets.exhausted(run, turn, steps=False):
                return ending
            shrunk = yield from model.compact(run, turn, 1)
            return turn.ending or Ending("completed", "compacted" if shrunk else "not_compacted")
        case "test" | "build" | "verify":
            evidence.begin(run, turn)
            return (yield from verification.conclude(run, turn, (yield from verification.command(run, turn))))
        case "retry":
            if not turn.is_message:
                return Ending("failed", "nothing_to_retry", "The run's last turn did not fail, and was not cancelled.")
            if isinstance(last := run.history[-1], Step) and not last.results:
                run.history.append(Note(GO_ON))
        case None:
            run.history.append(task)
            run.last_task = task

    yield from call_back(run, turn, "setup")
    if behaviour.hooks:
        yield from hooks.start(run, turn)
    evidence.begin(run, turn)
    if behaviour.pipeline or behaviour.parallel or behaviour.route:
        outcome = yield from workflows.play(run, turn, task.text)
    else:
        yield from review.begin(run, turn)
        yield from _note(run, turn, "system_prompt")
        outcome = yield from _loop(run, turn)
    if turn.behaviour.hooks:
        yield from hooks.end(run, turn, outcome)
    return (yield from verification.conclude(run, turn, outcome))


def _note(run: Run, turn: Turn, source: Callback) -> Flow[None]:
    turn.notes.pop(source, None)
    if (decided := (yield from call_back(run, turn, source))) and decided.text:
        turn.notes[source] = decided.text


def _loop(run: Run, turn: Turn) -> Flow[Ending]:
    invalid_steps = 0
    failure = recalled_for = None
    while not turn.ending:
        while recalled_for != run.shared_at:  # Once a second person is here, the first one's memories must go.
            recalled_for = run.shared_at
            yield from _note(run, turn, "recall")
        yield from mcp.refresh(run, turn)
        if ending := budgets.exhausted(run, turn):
            return ending
        files.tell_model(run)
        run.history += turn.steering
        turn.joined += turn.steering
        turn.steering = []
        prepared = (yield from call_back(run, turn, "prepare_step")) or Decided("")
        _edit(run, prepared)
        changes = prepared.generation
        if failure or turn.concluding:
            changes = structs.replace(changes or Generation(), tool_choice="none")

        reply = yield from model.ask(run, turn, changes, prepared.model)
        if reply is None:
            break
        results = (
            (yield from run_calls(run, turn, reply, turn.generation.overridden(changes))) if reply.tool_calls else []
        )
        run.history.append(step := Step(int(reply.call), reply, tuple(results)))
        run.last_step = step.number, run.history, len(run.history)
        yield from call_back(run, turn, "on_step_end")
        if turn.ending:
            break
        if failure:
            return Ending("failed", "tool_failed", failure, reply.text)

        failed = [(c.name, r.text) for c, r in zip(reply.tool_calls, results, strict=True) if r.status == "failed"]
        if failed and turn.behaviour.tool_failure != "return_to_model":
            failure = "The tool {} failed: {}".format(*failed[0])
            if turn.behaviour.tool_failure == "fail":
                return Ending("failed", "tool_failed", failure)
            continue
        invalid_steps = invalid_steps + 1 if results and all(r.status == "invalid" for r in results) else 0
        if invalid_steps == MAX_INVALID_STEPS:
            error = f"The model made no valid tool call in {invalid_steps} steps. Last: {results[-1].text}"
            return Ending("failed", "invalid_tool_calls", error)
        if ending := (yield from (stopping.after_calls if results else stopping.after_answer)(run, turn, step)):
            if ending.state == "completed" and (
                (yield from review.sends_back(run, turn)) or (yield from verification.sends_back(run, turn))
            ):
                continue
            return turn.ending or ending
    assert turn.ending
    return turn.ending


def _edit(run: Run, prepared: Decided) -> None:
    """A rewrite lasts, so each step stores only what it changes."""
    if prepared.edits:
        history = list(run.history)
        for edit in sorted(prepared.edits, key=lambda edit: edit.start, reverse=True):
            history[edit.start : edit.end] = edit.items
        run.rewrite(history)
