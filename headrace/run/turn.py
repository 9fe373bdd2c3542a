"""One turn: ask the model, run its calls, and go round until it answers."""

from headrace.messages.entries import CallModel, Replied
from headrace.run.calls import perform
from headrace.run.state import Ending, Flow, Run, Step, ToolResult, Turn
from headrace.run.tools import check_calls, run_calls

MAX_INVALID_STEPS = 3
"""Steps in a row in which no call could be run."""


def play(run: Run, turn: Turn) -> Flow[Ending]:
    plan = turn.task.plan
    run.history.append(turn.task)
    invalid_steps = 0
    for _ in range(plan.limits.max_steps):
        run.steps += 1
        reply, _ = yield from perform(
            run, turn, "model", plan.agent, lambda lane, after: CallModel(str(run.steps), lane, after, True)
        )
        if not isinstance(reply, Replied):
            return turn.ending or Ending("failed", "internal_error", "The model call ended without a reply.")
        turn.usage += reply.usage
        run.usage += reply.usage

        calls = check_calls(plan, reply)
        results = yield from run_calls(run, turn, calls)
        run.history.append(Step(run.steps, reply, tuple(results)))
        if turn.ending:
            return turn.ending
        if not calls:
            return _answer(reply)
        invalid_steps = invalid_steps + 1 if all(isinstance(call, ToolResult) for call in calls) else 0
        if invalid_steps == MAX_INVALID_STEPS:
            error = f"The model made no valid tool call in {invalid_steps} steps. Last: {results[-1].text}"
            return Ending("failed", "invalid_tool_calls", error)
    error = f"The turn used its {plan.limits.max_steps} steps. Continue the run, or raise [limits] max_steps."
    return Ending("failed", "out_of_iterations", error)


def _answer(reply: Replied) -> Ending:
    match reply.finish:
        case "stop":
            return Ending("completed", "finished", response=reply.text)
        case "length":
            error = "The answer was cut off at the model's token limit. Continue the run to get the rest."
            return Ending("failed", "max_tokens_reached", error, reply.text)
        case "filtered":
            return Ending("failed", "content_filtered", "The provider withheld the answer.", reply.text)
