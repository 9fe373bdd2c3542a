"""Building a timeline by watching the supervisor's own fold, so that it shows only what counted."""

from headrace.client.control import open_requests
from headrace.client.timeline.calls import note_order, note_outcome
from headrace.client.timeline.shapes import CallView, RequestView, StepView, Timeline, TurnView
from headrace.messages import entries
from headrace.messages.entries import CallOrder, Entry, Outcome, Rejected, Reported, Submitted
from headrace.messages.history import Replied, Step
from headrace.run.fold import apply
from headrace.run.outcomes import request_end
from headrace.run.state import Pending, Run, Turn


class Watcher:
    def __init__(self, run_id: str) -> None:
        self.run = Run(run_id)
        self._timeline = Timeline(run_id=run_id)
        self._turns: dict[str, TurnView] = {}
        self._steps: dict[str, StepView] = {}
        self._calls: dict[str, CallView] = {}
        self._requests: dict[str, tuple[Pending, RequestView]] = {}
        self._latest: TurnView | None = None
        """The one that started last. Orders are written a moment after the fact that owes them."""
        self._snapshot: str | None = None

    def add(self, entry: Entry) -> None:
        run, body, at = self.run, entry.body, entry.at
        # A rewrite replaces the list, so this one still shows what the entry added.
        turn, facts, history, items = run.turn, run.facts, run.history, len(run.history)
        open_call = run.calls.get(body.call) if isinstance(body, Outcome | entries.Started) else None
        apply(run, entry)
        self._timeline.updated_at, self._timeline.cursor = at, str(entry.seq)
        if run.facts == facts:
            if isinstance(body, CallOrder) and body.call in run.calls:
                self._ordered(body, at)
            elif isinstance(body, entries.Tell) and isinstance(body.fact, Submitted):
                self._child_started(body.run, body.fact, at)
            return
        if isinstance(body, Submitted | Rejected) and body.task_id not in self._turns:
            self._submitted(body, at)
        elif isinstance(body, entries.ChildReported):
            self._child_reported(body, at)
        elif isinstance(body, Outcome | entries.Started) and open_call and open_call.lane == entry.lane:
            self._heard(body, at)
        for item in history[items:]:
            if isinstance(item, Step):
                self._step_ended(item, at)
        if turn:
            self._note_joined(turn, at)
            if turn is not run.turn:
                self._turn_ended(self._turns[turn.task.task_id], at)
        if run.turn and run.turn is not turn:
            self._latest = self._turns[run.turn.task.task_id]
            self._latest.started_at = at
        if self._requests or (run.turn and run.turn.requests):
            self._follow_requests(entry)
        for owed in run.owed.values():
            if isinstance(owed.body, Reported) and (result := owed.body.result).state != "waiting":
                ended = self._turns[result.task_id]
                ended.state, ended.result, ended.ended_at = result.state, result, ended.ended_at or at

    def timeline(self) -> Timeline:
        run, timeline = self.run, self._timeline
        timeline.state, timeline.usage, timeline.requests = run.state, run.spent.usage, open_requests(run)
        timeline.turns = list(self._turns.values())
        if turn := run.turn:
            for task in (turn.task, *turn.joined):
                self._turns[task.task_id].state = run.state
            self._turns[turn.task.task_id].result = turn.waiting
        return timeline

    def _submitted(self, task: Submitted | Rejected, at: float) -> None:
        timeline, is_first = self._timeline, not self._turns
        timeline.created_at = timeline.created_at or at
        if isinstance(task, Rejected):
            self._turns[task.task_id] = TurnView(task_id=task.task_id, text=task.sent, submitted_at=at)
            return
        self._turns[task.task_id] = TurnView(
            task_id=task.task_id,
            text=task.text,
            command=task.command,
            principal=task.principal,
            attachments=tuple(file.name for file in task.files),
            revision=task.plan.revision,
            submitted_at=at,
        )
        timeline.reply_to = task.reply_to or timeline.reply_to
        if is_first:
            timeline.agent, timeline.address = task.plan.agent, task.address
            timeline.parent_run_id = task.parent.run if task.parent else None
            self._snapshot = (task.origin or task.plan.workspace).files.snapshot
            if task.origin:
                timeline.origin_run_id, timeline.origin_step = task.origin.run, task.origin.step

    def _note_joined(self, turn: Turn, at: float) -> None:
        for task in turn.joined:
            view = self._turns[task.task_id]
            view.joined, view.started_at = turn.task.task_id, view.started_at or at

    def _turn_ended(self, turn: TurnView, at: float) -> None:
        """A router's reply names its choice in calls that are never run."""
        for call in (call for step in turn.steps for call in step.calls if call.status == "pending"):
            call.status, call.ended_at = "not_run", at

    def _call(self, call_id: str) -> CallView:
        """It is made, in its step or else in its turn, when it is first heard of. A repaired call stays the same."""
        call_id = call_id.removesuffix("r")
        if call_id not in self._calls:
            call = self._calls[call_id] = CallView(call_id=call_id, kind="runtime")
            assert self._latest
            if call_id.isdecimal():
                call.kind = "model"
                self._steps[call_id] = StepView(step=int(call_id), model=call)
                self._latest.steps.append(self._steps[call_id])
            else:
                (self._steps.get(call_id.partition(".")[0]) or self._latest).calls.append(call)
        return self._calls[call_id]

    def _ordered(self, order: CallOrder, at: float) -> None:
        note_order(self._call(order.call), order, at)

    def _heard(self, fact: Outcome | entries.Started, at: float) -> None:
        call = self._call(fact.call)
        if isinstance(fact, entries.Started):
            call.executor = fact.executor
            return
        note_outcome(call, fact, at)
        if isinstance(fact, Replied) and fact.call in self._steps:
            for position, made in enumerate(fact.tool_calls, 1):
                wanted = self._call(f"{fact.call}.{position}")
                wanted.kind, wanted.name, wanted.arguments = "tool", made.name, made.arguments

    def _child_started(self, child: str, task: Submitted, at: float) -> None:
        if task.parent and child not in self._timeline.children:
            self._timeline.children.append(child)
            call = self._call(task.parent.call)
            call.kind, call.name, call.child_run_id = "child", call.name or task.plan.agent, child
            if call.usage is None:  # Or else the child was quicker than this entry, and has reported.
                call.status, call.started_at, call.ended_at = "running", at, None

    def _child_reported(self, report: entries.ChildReported, at: float) -> None:
        call, result = self._call(report.call), report.result
        if result.state != "waiting" and call.usage is None:
            call.status = "ok" if result.state == "completed" else result.state
            call.ended_at, call.usage, call.output = at, result.usage, result.error or result.response

    def _step_ended(self, step: Step, at: float) -> None:
        """Each call gets the result that the model read."""
        for position, result in enumerate(step.results, 1):
            call = self._call(f"{step.reply.call}.{position}")
            call.output = result.text
            if call.ended_at is None:
                call.status, call.ended_at = result.status, at
        if (files := self.run.files) and (view := self._steps.get(step.reply.call)):
            view.changed_files = files.snapshot != (self._snapshot or self.run.first_snapshot)
            self._snapshot = files.snapshot

    def _follow_requests(self, entry: Entry) -> None:
        now_open = self.run.turn.requests if self.run.turn else {}
        for request_id in self._requests.keys() - now_open.keys():
            pending, view = self._requests.pop(request_id)
            view.closed_at, view.outcome = entry.at, request_end(pending, entry.body)
            if pending.answer:
                view.principal, view.answer = pending.answer.principal, pending.answer.text
        for request_id, pending in now_open.items():
            if self._latest and request_id not in self._requests:
                step = self._latest.steps[-1].step if self._latest.steps else None
                self._latest.requests.append(
                    view := RequestView(request=pending.request, step=step, opened_at=entry.at)
                )
                self._requests[request_id] = pending, view
