"""Turns and calls as spans, in the GenAI semantic conventions.

No process holds a span open. Ids are derived from the journal, so that whoever sees an end can send the whole span.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from hashlib import blake2b
from time import time

from opentelemetry import context
from opentelemetry.trace import SpanKind

from headrace.messages import entries
from headrace.messages.wire import Result, Usage
from headrace.run.state import Arrival, Owed, Pending, Run, Turn
from headrace.telemetry import content
from headrace.telemetry.export import Attributes, Event, Pipeline, context_of
from headrace.telemetry.records import CallRecord, how_it_closed
from headrace.telemetry.traceparent import Parent, parse

_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}
"""Where the conventions have another name than litellm."""


class Spans:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._with_content = pipeline.captures_content
        self._of_task = lru_cache(4096)(self._derive)

    def parent_of(self, run: Run, owed: Owed) -> str | None:
        body = owed.body
        if owed.turn is None or not isinstance(body, entries.Call | entries.Tell):
            return None
        task_id = owed.turn.task.task_id
        span = self._of_task(run.id, task_id, run.arrivals[task_id])
        if isinstance(body, entries.Call) and (caller := body.call.rpartition(".")[0]) in run.calls:
            span = _beside(span, run.id, caller)  # Code in that call has asked for this one.
        return str(span)

    def task_ended(self, result: Result, turn: Turn | None, arrival: Arrival) -> None:
        """A task has no `turn` if it was refused, was cancelled in line, or joined the turn of another."""
        span = self._of_task(result.run_id, result.task_id, arrival)
        if not span.sampled:
            return
        attributes: Attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": result.agent,
            "gen_ai.agent.version": turn.plan.revision if turn else None,
            "gen_ai.conversation.id": result.run_id,
            "headrace.task.id": result.task_id,
            "headrace.task.command": turn.task.command if turn else None,
            "headrace.result.state": result.state,
            "headrace.result.reason": result.reason,
            "headrace.steps": turn.spent.steps if turn else None,
            "headrace.verification.status": result.verification.status if result.verification else None,
            **_usage(result.usage if turn else None),
            **(content.of_turn(result, turn) if self._with_content else {}),
        }
        why = content.cut(result.error) if result.error and self._with_content else None
        error = (result.reason, why) if result.state == "failed" else None
        name = f"invoke_agent {result.agent}" if result.agent else "invoke_agent"
        self._pipeline.emit(name, span, parse(arrival.trace), (arrival.at, time()), attributes, error=error)
        if turn and turn.began_at > arrival.at:
            ids = _beside(span, span.span_id, "line")
            self._pipeline.emit("wait for earlier turns", ids, span, (arrival.at, turn.began_at), {})
        for number, pending in enumerate(turn.asked if turn else ()):
            self._wait(_beside(span, span.span_id, number), span, result.run_id, pending)

    @contextmanager
    def inside(self, record: CallRecord) -> Iterator[None]:
        """Spans that the call's own code starts are its children."""
        parent = parse(record.entry.trace)
        span = parent and _beside(parent, record.entry.run, record.order.call)
        token = context.attach(context_of(span))
        try:
            yield
        finally:
            context.detach(token)

    def call_ended(self, record: CallRecord) -> None:
        entry, call, parent = record.entry, record.order.call, parse(record.entry.trace)
        if not (parent and parent.sampled):
            return
        ending, code = record.ending()
        # The id of an abandoned call goes to the worker whose outcome counts.
        ids = _beside(parent, entry.run, f"{call} {record.began_at}" if ending == "abandoned" else call)
        name, particular = _described(record)
        attributes: Attributes = {
            "gen_ai.conversation.id": entry.run,
            "headrace.call.id": call,
            "headrace.call.outcome": ending,
            "headrace.call.queued_secs": round(max(0.0, record.began_at - entry.at), 3),
            "headrace.actor.role": record.role,
            "headrace.actor.pool": record.pool,
            **particular,
            **_usage(record.usage),
            **(content.of_call(record) if self._with_content else {}),
        }
        self._pipeline.emit(
            name,
            ids,
            parent,
            (record.began_at, record.ended_at),
            attributes,
            kind=SpanKind.CLIENT if record.asked else SpanKind.INTERNAL,
            error=(code, content.error_of(record) if self._with_content else None) if code else None,
            events=self._setbacks(record),
        )

    def _derive(self, run: str, task_id: str, arrival: Arrival) -> Parent:
        """The time tells apart deployments that get the same task id."""
        caller, digest = parse(arrival.trace), _digest(24, run, task_id, arrival.at)
        trace_id = caller.trace_id if caller else digest >> 64
        return Parent(trace_id, digest % 2**64, self._pipeline.samples(trace_id, caller))

    def _wait(self, ids: Parent, turn: Parent, run: str, pending: Pending) -> None:
        request = pending.request
        attributes: Attributes = {
            "gen_ai.conversation.id": run,
            "headrace.request.id": request.request_id,
            "headrace.request.tool": request.tool,
            "headrace.request.outcome": how_it_closed(pending),
            **(content.of_wait(pending) if self._with_content else {}),
        }
        name = "wait for answer" if request.kind == "question" else "wait for approval"
        name += f" of {request.tool}" if request.tool else ""
        self._pipeline.emit(name, ids, turn, (pending.opened_at, pending.closed_at), attributes)

    def _setbacks(self, record: CallRecord) -> list[Event]:
        return [
            (
                "fallback" if setback.wait_secs is None else "retry",
                setback.at,
                {
                    "headrace.model": setback.model,
                    "headrace.wait_secs": setback.wait_secs,
                    "headrace.error": content.cut(setback.error) if self._with_content else None,
                },
            )
            for setback in (record.asked.setbacks if record.asked else ())
        ]


def _described(record: CallRecord) -> tuple[str, Attributes]:
    (kind, name), order, outcome = record.kind_and_name(), record.order, record.outcome
    match order:
        case entries.CallModel():
            chat = _chat(record)
            name = f"chat {chat.get('gen_ai.request.model', '')}".strip()
            return name, {"gen_ai.operation.name": "chat", "headrace.summary": bool(order.summarise) or None, **chat}
        case entries.CallTool() if kind != "internal":
            return f"{'check' if kind == 'check' else 'execute_tool'} {_checked_lane(record) or name}", {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": name,
                "gen_ai.tool.type": "extension" if order.mcp else "function",
                "gen_ai.tool.call.id": order.call,
                "process.exit.code": outcome.exit_code if isinstance(outcome, entries.Returned) else None,
            }
        case entries.CallHook():
            return f"hook {name}", {
                "headrace.hook.event": order.event.event,
                "headrace.hook.tool": order.event.tool_name,
                "headrace.hook.decision": outcome.decision if isinstance(outcome, entries.Hooked) else None,
                **_chat(record),
            }
        case entries.CallBack():
            return f"callback {name}", {}
        case _:
            return name, {}


def _checked_lane(record: CallRecord) -> str | None:
    match record.order, record.outcome:
        case entries.CallTool(checking=checking), entries.Returned(check=check) if checking and check:
            return checking.lanes.commands.get(check.command)
        case _:
            return None


def _chat(record: CallRecord) -> Attributes:
    if (asked := record.asked) is None:
        return {}
    reply = record.outcome if isinstance(record.outcome, entries.Replied) else None
    provider, _, answering = record.model.partition("/")
    return {
        "gen_ai.agent.name": asked.agent,
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": asked.model.partition("/")[2],
        "gen_ai.request.temperature": asked.generation.temperature if asked.generation else None,
        "gen_ai.request.max_tokens": asked.generation.max_tokens if asked.generation else None,
        "gen_ai.response.model": answering if reply else None,
        "gen_ai.response.finish_reasons": (content.finish_reason(reply),) if reply else None,
    }


def _usage(usage: Usage | None) -> Attributes:
    if usage is None:
        return {}
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "headrace.cost_usd": usage.cost_usd,
    }


def _beside(span: Parent, *names: object) -> Parent:
    """Another span of the same trace."""
    return Parent(span.trace_id, _digest(8, span.trace_id, *names), span.sampled)


def _digest(size: int, *parts: object) -> int:
    return int.from_bytes(blake2b(" ".join(map(str, parts)).encode(), digest_size=size).digest())
