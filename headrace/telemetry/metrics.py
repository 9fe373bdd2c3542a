"""What one process has done, for Prometheus."""

import time
from weakref import WeakKeyDictionary

from prometheus_client import CollectorRegistry, Counter, Histogram

from headrace.messages.wire import Result, Usage
from headrace.run.state import Arrival, Turn
from headrace.subjects import is_private
from headrace.telemetry.records import CallRecord, how_it_closed

MAX_VALUES = 200
"""For each label that takes names. Later ones are counted as `OTHER`."""
OTHER = "(other)"

_MAX_NAME_CHARS = 128
_SHORT_SECS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
_LONG_SECS = (0.1, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600, 4 * 3600, 86_400, 7 * 86_400)


class Names:
    """The values that one label has had."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def __call__(self, name: str) -> str:
        if len(self._seen) < MAX_VALUES and len(name) <= _MAX_NAME_CHARS:
            self._seen.add(name)
        return name if name in self._seen else OTHER


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, "headrace", registry=registry)

        def timer(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(name, text, labels, "headrace", unit="seconds", registry=registry, buckets=buckets)

        self._agent, self._model, self._name, self._reason = Names(), Names(), Names(), Names()
        self._results = counter("results", "Results of tasks, waiting ones too.", "agent", "state", "reason")
        self._verdicts = counter("verifications", "Turns that ended with a verification.", "agent", "status")
        self._turns = timer("turn_duration", "From a task's arrival to its last result.", _LONG_SECS, "agent", "state")
        self._people = timer("request_wait", "How long requests to people were open.", _LONG_SECS, "kind", "outcome")
        self._queues = timer("queue_wait", "From storing work to an actor starting it.", _SHORT_SECS, "queue", "pool")
        self._calls = counter("calls", "Attempts at calls.", "kind", "name", "outcome")
        self._durations = timer("call_duration", "How long attempts at calls took.", _SHORT_SECS, "kind", "name")
        self._setbacks = counter(
            "model_setbacks", "Failed requests that led to a retry or a fallback.", "model", "then"
        )
        self._tokens = counter("tokens", "Tokens of model replies. Input includes cached.", "agent", "model", "type")
        self._cost = counter("cost_usd", "The price of model replies, where it is known.", "agent", "model")
        self._unpriced = counter("unpriced_replies", "Model replies whose price is unknown.", "agent", "model")

    def waited(self, queue: str, pool: str, secs: float) -> None:
        self._queues.labels(queue, "private" if is_private(pool) else pool).observe(max(0, secs))

    def reported(self, result: Result, turn: Turn | None, arrival: Arrival) -> None:
        """With the `turn`, if this ends one."""
        agent = self._agent(result.agent or "")
        self._results.labels(agent, result.state, self._reason(result.reason)).inc()
        if turn is None:
            return
        self._turns.labels(agent, result.state).observe(max(0, time.time() - arrival.at))
        if result.verification:
            self._verdicts.labels(agent, result.verification.status).inc()
        for pending in turn.asked:
            secs = max(0, pending.closed_at - pending.opened_at)
            self._people.labels(pending.request.kind, how_it_closed(pending)).observe(secs)

    def call_ended(self, record: CallRecord) -> None:
        kind, name = record.kind_and_name()
        name = self._model(name) if kind == "model" else self._name(name)
        self._calls.labels(kind, name, record.ending()[0]).inc()
        if not record.inherited:
            self.waited(record.role, record.pool, record.began_at - record.entry.at)
            self._durations.labels(kind, name).observe(record.ended_at - record.began_at)
        for setback in record.asked.setbacks if record.asked else ():
            self._setbacks.labels(
                self._model(setback.model), "fallback" if setback.wait_secs is None else "retry"
            ).inc()
        if usage := record.usage:
            self._spent(self._agent(record.asked.agent if record.asked else ""), self._model(record.model), usage)

    def _spent(self, agent: str, model: str, usage: Usage) -> None:
        self._tokens.labels(agent, model, "input").inc(usage.input_tokens)
        self._tokens.labels(agent, model, "output").inc(usage.output_tokens)
        self._tokens.labels(agent, model, "cached").inc(usage.cached_tokens)
        if usage.cost_usd is None:
            self._unpriced.labels(agent, model).inc()
        else:
            self._cost.labels(agent, model).inc(usage.cost_usd)


_registered: WeakKeyDictionary[CollectorRegistry, Metrics] = WeakKeyDictionary()


def kept_in(registry: CollectorRegistry) -> Metrics:
    """Actors that are started anew go on with the same counts."""
    if registry not in _registered:
        _registered[registry] = Metrics(registry)
    return _registered[registry]
