"""Whether a step ends its turn."""

from headrace.messages.behaviour import StopWhen
from headrace.messages.history import Note, Step
from headrace.run.state import Ending, Flow, Run, Turn
from headrace.run.workers import call_back

MAX_OUTPUT_RETRIES = 3


def after_answer(run: Run, turn: Turn, step: Step) -> Flow[Ending | None]:
    """How the turn ends on a reply without calls, or None if the model is sent back."""
    reply = step.reply
    if reply.finish == "length":
        error = "The answer was cut off at the model's token limit. Continue the run to get the rest."
        return Ending("failed", "max_tokens_reached", error, reply.text)
    if reply.finish == "filtered":
        return Ending("failed", "content_filtered", "The provider withheld the answer.", reply.text)
    if turn.steering:
        return None
    if reply.output_error:
        turn.output_retries += 1
        if turn.output_retries > MAX_OUTPUT_RETRIES:
            return Ending("failed", "invalid_output", f"The answer does not fit: {reply.output_error}", reply.text)
        run.history.append(Note(f"That answer does not fit the schema: {reply.output_error}\nAnswer again."))
        return None

    decided = yield from call_back(run, turn, "on_complete", reply.text)
    if decided and decided.text:
        if turn.continuations >= turn.behaviour.limits.max_continuations:
            error = f"The completion hook still refuses the answer, past [limits] max_continuations: {decided.text}"
            return Ending("failed", "continuation_limit", error)
        turn.continuations += 1
        run.history.append(Note(decided.text))
        return None
    return None if turn.steering else Ending("completed", "finished", response=reply.text, output=reply.output)


def after_calls(run: Run, turn: Turn, step: Step) -> Flow[Ending | None]:
    """By the agent's `stop_when`. A count of steps alone is never a normal finish."""
    condition = turn.behaviour.stop_when
    met = (yield from _met(run, turn, condition)) if condition else []
    if not met:
        return None
    if all(leaf.steps for leaf in met):
        return Ending("failed", "out_of_iterations", "The turn has reached the steps in `stop_when`. Continue the run.")
    if turn.output_schema:
        turn.concluding = True
        run.history.append(Note("The work is done. Give your answer now."))
        return None
    named = {leaf.tool_result for leaf in met}
    pairs = zip(step.reply.tool_calls, step.results, strict=True)
    results = [result for call, result in pairs if call.name in named and result.succeeded]
    return Ending("completed", "stop_condition", response=results[-1].text if results else step.reply.text)


def _met(run: Run, turn: Turn, condition: StopWhen) -> Flow[list[StopWhen]]:
    """The simple conditions that make this one hold."""
    if parts := condition.any or condition.all:
        met: list[StopWhen] = []
        for part in parts:
            found = yield from _met(run, turn, part)
            if condition.all and not found:
                return []
            met += found
        return met
    if condition.custom:
        decided = yield from call_back(run, turn, "stop", condition.custom)
        return [condition] if decided and decided.yes else []
    holds = turn.spent.steps >= condition.steps if condition.steps else condition.tool_result in turn.succeeded
    return [condition] if holds else []
