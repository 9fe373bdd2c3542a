"""One run's rows, as a function of its journal.

It watches the same fold that the supervisor uses, so a state, an answer or a cost is recorded just when it counted.
"""

from msgspec import structs

from headrace.actors.recorder import cuts
from headrace.actors.recorder.calls import Calls, Place
from headrace.actors.recorder.checks import check_rows
from headrace.messages.base import encode
from headrace.messages.entries import Call, Entry, Outcome, Rejected, Reported, Submitted
from headrace.messages.history import Step
from headrace.messages.posts import Destination
from headrace.messages.wire import Result, Usage
from headrace.run.fold import apply
from headrace.run.outcomes import request_end
from headrace.run.state import Pending, Run, Turn
from headrace.store.records.tables import Json, Moment, RequestRow, Row, RunRow, StepRow, ToolCallRow, TurnRow

UNREADABLE = "unreadable"


class Projection:
    def __init__(self, run_id: str) -> None:
        self.run = Run(run_id)
        self.entries = 0
        self.size_bytes = 0
        self.problem: str | None = None
        self.settled: list[Row] = []
        """Rows that will not change, for the caller to take."""
        self._created_at = self._updated_at = Moment(0)
        self._first: Submitted | Rejected | None = None
        self._title: str | None = None
        self._destination: Destination | None = None
        self._usage = Usage()
        self._steps = self._tool_calls = 0
        self._calls = Calls()
        self._turns: dict[str, TurnRow] = {}
        self._requests: dict[str, tuple[Pending, RequestRow]] = {}

    @property
    def at_rest(self) -> bool:
        """No further entry is to be expected soon."""
        return bool(self.problem) or (self.run.at_rest and not self.run.owed)

    def count(self, at: float) -> None:
        """For every entry, readable or not."""
        self.entries += 1
        self._updated_at = Moment(at)
        self._created_at = self._created_at or self._updated_at

    def add(self, entry: Entry) -> None:
        run, body, at = self.run, entry.body, Moment(entry.at)
        self.size_bytes += entry.size_bytes
        # A rewrite replaces the list, so this one still shows what the entry added.
        turn, facts, history, items = run.turn, run.facts, run.history, len(run.history)
        is_new_task = isinstance(body, Submitted | Rejected) and body.task_id not in run.task_ids
        call = run.calls.get(body.call) if isinstance(body, Outcome) else None
        apply(run, entry)
        if run.facts == facts:
            if isinstance(body, Call) and body.call in run.calls:
                self._calls.ordered(body, at)
            return
        if is_new_task and isinstance(body, Submitted | Rejected):
            self._open_turn(body, at)
        if turn:
            place = self._place(turn)
            if call and call.outcome is body and isinstance(body, Outcome):
                self._settle_call(self._calls.ended(place, body, at))
            for item in history[items:]:
                if isinstance(item, Step):
                    for row in self._calls.without_workers(place, item, at):
                        self._settle_call(row)
        if self._requests or (run.turn and run.turn.requests):
            self._follow_requests(entry)
        for owed in run.owed.values():
            if isinstance(owed.body, Reported) and owed.body.result.state != "waiting":
                self._end_turn(owed.body.result, at)

    def unsettled(self) -> list[Row]:
        """The rows that a later entry may change."""
        turn = self.run.turn
        in_turn = {task.task_id for task in (turn.task, *turn.joined)} if turn else set()
        turns = (
            structs.replace(row, state=self._state) if task_id in in_turn or self.problem else row
            for task_id, row in self._turns.items()
        )
        return [self._run_row(), *turns, *(row for _, row in self._requests.values())]

    @property
    def _state(self) -> str:
        return UNREADABLE if self.problem else self.run.state

    def _place(self, turn: Turn) -> Place:
        return Place(run_id=self.run.id, agent=turn.plan.agent, task_id=turn.task.task_id)

    def _settle_call(self, row: StepRow | ToolCallRow | None) -> None:
        if isinstance(row, StepRow):
            self._usage += Usage(row.input_tokens, row.output_tokens, row.cached_tokens, row.cost_usd)
            self._steps += 1
        elif row:
            self._tool_calls += 1
        if row:
            self.settled.append(row)

    def _open_turn(self, task: Submitted | Rejected, at: Moment) -> None:
        self._first = self._first or task
        self._title = self._title or cuts.title(_text(task)) or None
        row = self._turns[task.task_id] = TurnRow(
            run_id=self.run.id,
            task_id=task.task_id,
            state="pending",
            text=_text(task)[: cuts.TEXT_CHARS],
            metadata=Json(encode(task.metadata).decode()),
            submitted_at=at,
        )
        if isinstance(task, Submitted):
            row.agent, row.revision = task.plan.agent, task.plan.revision
            row.command, row.principal, row.reply_to = task.command, task.principal, task.reply_to
            if task.reply_to:
                self._destination = Destination.parse(task.reply_to)

    def _end_turn(self, result: Result, at: Moment) -> None:
        if row := self._turns.pop(result.task_id, None):
            row.state, row.reason, row.verification = result.state, result.reason, _verification(result)
            row.response, row.error = cuts.start(result.response), cuts.start(result.error)
            row.ended_at, row.secs = at, round(at - row.submitted_at, 3)
            row.input_tokens, row.output_tokens, row.cached_tokens, row.cost_usd = structs.astuple(result.usage)
            self.settled.append(row)
            if result.verification:
                self.settled += check_rows(result, result.verification, at)

    def _follow_requests(self, entry: Entry) -> None:
        """A child's request is recorded with the child, though its parent shows it too."""
        turn, at = self.run.turn, Moment(entry.at)
        now_open = turn.requests if turn else {}
        for request_id in self._requests.keys() - now_open.keys():
            pending, row = self._requests.pop(request_id)
            row.closed_at, row.outcome = at, request_end(pending, entry.body)
            if answer := pending.answer:
                row.principal, row.answer = answer.principal, cuts.start(answer.text)
            self.settled.append(row)
        for request_id, pending in now_open.items():
            if turn and not pending.child and request_id not in self._requests:
                self._requests[request_id] = pending, _request_row(self._place(turn), pending, at)

    def _run_row(self) -> RunRow:
        run, first, usage = self.run, self._first, self._usage
        result = None if run.turn or self.problem else run.result
        row = RunRow(
            run_id=run.id,
            state=self._state,
            reason=result.reason if result else None,
            title=self._title,
            created_at=self._created_at,
            updated_at=self._updated_at,
            working_secs=round(run.spent.secs, 3),
            turns=len(run.task_ids),
            steps=self._steps,
            tool_calls=self._tool_calls,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cached_tokens,
            cost_usd=usage.cost_usd,
            cost_with_children_usd=run.spent.usage.cost_usd,
            verification=_verification(result) if result else None,
            changed_tests=len(result.verification.tests_changed) if result and result.verification else None,
            entries=self.entries,
            problem=self.problem,
        )
        if isinstance(first, Submitted):
            row.agent, row.address, row.principal = first.plan.agent, first.address, first.principal
            row.parent_run_id = first.parent.run if first.parent else None
            if first.origin:
                row.origin_run_id, row.origin_step = first.origin.run, first.origin.step
        if to := self._destination:
            row.reply_to, row.bridge, row.channel = ":".join(to), to.bridge, to.place.partition("/")[0]
        return row


def _text(task: Submitted | Rejected) -> str:
    return task.text if isinstance(task, Submitted) else task.sent


def _verification(result: Result) -> str | None:
    return result.verification.status if result.verification else None


def _request_row(place: Place, pending: Pending, at: Moment) -> RequestRow:
    request = pending.request
    return RequestRow(
        **place,
        request_id=request.request_id,
        kind=request.kind,
        prompt=request.prompt[: cuts.TEXT_CHARS],
        tool=request.tool,
        arguments=None if request.arguments is None else cuts.arguments(request.arguments),
        outcome="open",
        opened_at=at,
        expires_at=Moment(request.expires_at) if request.expires_at else None,
    )
