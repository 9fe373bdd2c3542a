"""What the event streams say. The journal's entries are private, and these shapes only ever gain fields."""

from msgspec import Struct

from headrace.client import Event
from headrace.client.timeline.calls import note_order, note_outcome, shorten
from headrace.client.timeline.shapes import CallKind, CallView
from headrace.messages import entries
from headrace.messages.live import Delta
from headrace.messages.wire import Command, Result, Usage
from headrace.run.outcomes import CallEnd, call_end


class Ready(Struct, frozen=True, tag="ready"):
    """The first event of every stream. Its id is where the stream begins."""


class _Stored(Struct, frozen=True):
    run_id: str
    at: float


class TaskCame(_Stored, frozen=True, tag="task"):
    """A task reached its run. It can be told of twice, with the same `task_id`."""

    task_id: str
    text: str
    agent: str | None = None
    command: Command | None = None
    principal: str | None = None
    parent_run_id: str | None = None


class CallStarted(_Stored, frozen=True, tag="call_started"):
    call_id: str
    kind: CallKind
    name: str | None
    arguments: str
    cut: bool


class CallClaimed(_Stored, frozen=True, tag="call_claimed"):
    """A worker has begun a call that must not run twice."""

    call_id: str
    executor: str | None


class CallEnded(_Stored, frozen=True, tag="call_ended"):
    call_id: str
    status: CallEnd
    output: str
    cut: bool
    exit_code: int | None
    executor: str | None
    usage: Usage | None


class ChildStarted(_Stored, frozen=True, tag="child"):
    call_id: str
    child_run_id: str


class ResultCame(_Stored, frozen=True, tag="result"):
    """A turn ended, or began to wait."""

    result: Result


class Changed(_Stored, frozen=True, tag="changed"):
    """Something else happened, such as an answer or a cancellation. Read the run to see its effect."""

    cause: str


class Text(Struct, frozen=True, tag="delta"):
    """More of a reply or of a command's output. It is not stored, and `offset` characters came before it."""

    run_id: str
    call_id: str
    offset: int
    text: str


StreamEvent = Ready | TaskCame | CallStarted | CallClaimed | CallEnded | ChildStarted | ResultCame | Changed | Text


def public(event: Event, call_chars: int) -> StreamEvent | None:
    run, at, body = event.run_id, event.at or 0, event.body
    match body:
        case Delta():
            return Text(run, body.call.removesuffix("r"), body.offset, body.text)
        case entries.Submitted():
            parent = body.parent.run if body.parent else None
            return TaskCame(run, at, body.task_id, body.text, body.plan.agent, body.command, body.principal, parent)
        case entries.Rejected():
            return TaskCame(run, at, body.task_id, body.sent)
        case entries.Started():
            return CallClaimed(run, at, body.call.removesuffix("r"), body.executor)
        case entries.Tell(fact=entries.Submitted(parent=entries.Parent(call=call_id))):
            return ChildStarted(run, at, call_id.removesuffix("r"), body.run)
        case entries.Reported():
            return ResultCame(run, at, body.result)
        case entries.Tell() | entries.Wake() | entries.Deliver() | entries.Requested():
            return None
        case _ if isinstance(body, entries.CallOrder):
            shorten(call := note_order(_blank(body.call), body, at), call_chars)
            return CallStarted(run, at, call.call_id, call.kind, call.name, call.arguments, call.cut)
        case _ if isinstance(body, entries.Outcome):
            shorten(call := note_outcome(_blank(body.call), body, at), call_chars)
            return CallEnded(
                run, at, call.call_id, call_end(body), call.output, call.cut, call.exit_code, call.executor, call.usage
            )
        case _:
            return Changed(run, at, str(body.__struct_config__.tag))


def _blank(call_id: str) -> CallView:
    return CallView(call_id=call_id.removesuffix("r"), kind="runtime")
