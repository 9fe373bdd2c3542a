"""What the actors report to. Whatever goes wrong in here is logged, and never reaches a run."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from headrace.messages.entries import Call, Entry, Reported
from headrace.run.state import Owed, Run
from headrace.telemetry.records import CallRecord

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from headrace.telemetry.metrics import Metrics
    from headrace.telemetry.spans import Spans

log = logging.getLogger("headrace")


class Observer:
    def __init__(self, traces: bool, registry: "CollectorRegistry | None") -> None:
        self._spans: Spans | None = None
        self._metrics: Metrics | None = None
        if traces:
            from headrace.telemetry import export, spans

            self._spans = spans.Spans(export.pipeline())
        if registry is not None:
            from headrace.telemetry import metrics

            self._metrics = metrics.kept_in(registry)

    def trace_of(self, run: Run, owed: Owed) -> str | None:
        """The span under which the work of this order belongs."""
        return self._spans.parent_of(run, owed) if self._spans else None

    def waited(self, queue: str, since: float) -> None:
        if self._metrics:
            self._metrics.waited(queue, "all", time.time() - since)

    def wrote(self, run: Run, owed: Owed) -> None:
        """For the one supervisor whose append of it succeeded."""
        if not isinstance(owed.body, Reported):
            return
        result = owed.body.result
        ended = result.state != "waiting"
        turn = owed.turn if ended and owed.turn and owed.turn.task.task_id == result.task_id else None
        try:
            if self._metrics:
                self._metrics.reported(result, turn, run.arrivals[result.task_id])
            if self._spans and ended:
                self._spans.task_ended(result, turn, run.arrivals[result.task_id])
        except Exception:
            log.exception("A result of run %s is missing from the telemetry.", run.id)

    @contextmanager
    def call(
        self, entry: Entry, order: Call, role: str, pool: str, claimed_at: float | None = None
    ) -> Iterator[CallRecord]:
        """Around a worker's attempt. `claimed_at` is when a worker that is now lost began it."""
        record = CallRecord(entry, order, role, pool, claimed_at or time.time(), inherited=claimed_at is not None)
        try:
            with self._spans.inside(record) if self._spans else nullcontext():
                yield record
        finally:
            record.ended_at = max(record.ended_at or time.time(), record.began_at)
            if record.stored or not record.inherited:
                self._call_ended(record)

    def _call_ended(self, record: CallRecord) -> None:
        try:
            if self._metrics:
                self._metrics.call_ended(record)
            if self._spans:
                self._spans.call_ended(record)
        except Exception:
            log.exception("Call %s of run %s is missing from the telemetry.", record.order.call, record.entry.run)
