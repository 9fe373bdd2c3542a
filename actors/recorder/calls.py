"""The rows for a run's model calls and tool calls. Each is made once, when the call has ended."""

import re
from collections.abc import Iterator
from typing import TypedDict

from headrace.actors.recorder import cuts
from headrace.messages import entries
from headrace.messages.entries import Call, CallModel, CallTool, Outcome
from headrace.messages.history import Replied, Step
from headrace.messages.wire import Usage
from headrace.run.outcomes import call_end
from headrace.store.records.tables import Moment, StepRow, ToolCallRow

_NOTHING = Usage()
_BY_MODEL = re.compile(r"\d+\.\d+r?").fullmatch


class Place(TypedDict):
    run_id: str
    agent: str | None
    task_id: str


class _Times(TypedDict):
    started_at: Moment | None
    ended_at: Moment
    secs: float | None


class Calls:
    def __init__(self) -> None:
        self._orders: dict[str, tuple[Call, Moment]] = {}
        self._recorded: set[str] = set()
        """The calls of the step in progress that have their row."""

    def ordered(self, order: Call, at: Moment) -> None:
        self._orders[order.call] = order, at

    def ended(self, place: Place, outcome: Outcome, at: Moment) -> StepRow | ToolCallRow | None:
        order, since = self._orders.pop(outcome.call, (None, None))
        times = _Times(started_at=since, ended_at=at, secs=None if since is None else round(at - since, 3))
        if isinstance(order, CallTool):
            self._recorded.add(order.call.removesuffix("r"))
            return _tool_call(place, times, order, outcome)
        if isinstance(order, CallModel) or isinstance(outcome, Replied):
            return _step(
                place, times, "summary" if isinstance(order, CallModel) and order.summarise else "step", outcome
            )
        if isinstance(outcome, entries.Hooked) and outcome.usage != _NOTHING:
            return _step(place, times, "hook", outcome)
        return None

    def without_workers(self, place: Place, step: Step, at: Moment) -> Iterator[ToolCallRow]:
        """The step's calls that reached no worker: refused ones, questions, skills and child agents."""
        recorded, self._recorded = self._recorded, set()
        for position, (call, result) in enumerate(zip(step.reply.tool_calls, step.results, strict=True), 1):
            if (call_id := f"{step.reply.call}.{position}") not in recorded:
                yield ToolCallRow(
                    **place,
                    call_id=call_id,
                    ended_at=at,
                    status=result.status,
                    error=None if result.succeeded else cuts.end(result.text),
                    tool=call.name[: cuts.TITLE_CHARS],
                    caller="model",
                    arguments=cuts.arguments(call.arguments),
                    output_chars=len(result.text),
                )


def _step(place: Place, times: _Times, purpose: str, outcome: Outcome) -> StepRow:
    reply = outcome if isinstance(outcome, Replied) else None
    usage = outcome.usage if isinstance(outcome, Replied | entries.Hooked) else _NOTHING
    status, error = _status(outcome)
    return StepRow(
        **place,
        **times,
        call_id=outcome.call,
        status=status,
        error=error,
        purpose=purpose,
        model=reply.model if reply else None,
        finish=reply.finish if reply else None,
        tool_calls=len(reply.tool_calls) if reply else 0,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        cost_usd=usage.cost_usd,
    )


def _tool_call(place: Place, times: _Times, order: CallTool, outcome: Outcome) -> ToolCallRow:
    returned = outcome if isinstance(outcome, entries.Returned) else None
    status, error = _status(outcome)
    return ToolCallRow(
        **place,
        **times,
        call_id=order.call,
        status=status,
        error=error,
        tool=order.tool,
        caller="model" if _BY_MODEL(order.call) else "code" if "." in order.call else "runtime",
        arguments=cuts.arguments(order.arguments),
        exit_code=returned.exit_code if returned else None,
        output_chars=len(returned.text) if returned else 0,
    )


def _status(outcome: Outcome) -> tuple[str, str | None]:
    status = call_end(outcome)
    if isinstance(outcome, entries.Returned) and status != "ok":
        return status, cuts.end(outcome.text)
    return status, cuts.start(outcome.error) if isinstance(outcome, entries.Failed) else None
