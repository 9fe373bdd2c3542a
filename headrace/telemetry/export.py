"""The OpenTelemetry SDK, set up from the standard variables. A process has one pipeline."""

import atexit
import logging
import math
import os
import socket
import sys
import threading
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.metadata import version
from time import monotonic
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, StatusCode, TraceFlags
from opentelemetry.util.types import AttributeValue

from headrace.errors import SetupError
from headrace.telemetry import setting
from headrace.telemetry.traceparent import Parent

log = logging.getLogger("headrace")

Attributes = Mapping[str, AttributeValue | None]
"""Those that are None are left out."""
Event = tuple[str, float, Attributes]

EXIT_SECS = 2
"""How long a process that ends waits for a collector which says nothing."""
_QUIET_SECS = 60
_QUEUED_SPANS = 16_384
_CAPTURING = ("true", "span_only", "span_and_event")
_MCP_TRACER = "mcp-python-sdk"

_ids: ContextVar[Parent] = ContextVar("ids")


class Pipeline:
    def __init__(self) -> None:
        self.captures_content = setting("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT") in _CAPTURING
        self._complaints = _Complaints()
        exporter = _exporter(self._complaints)
        try:
            queued = None if setting("OTEL_BSP_MAX_QUEUE_SIZE") else _QUEUED_SPANS
            self._processor = BatchSpanProcessor(exporter, max_queue_size=queued)
            resource = _resource()
            # Sampling is decided once for a turn, by `samples`, and each span's id is given.
            own = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=_GivenIds())
            others = (TracerProvider if self.captures_content else _WithoutMcp)(None, resource, shutdown_on_exit=False)
        except ValueError as error:
            raise SetupError(f"An OTEL_ variable is not valid: {error}") from None
        for provider in (own, others):
            provider.add_span_processor(self._processor)
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):  # Or else the program has its own.
            trace.set_tracer_provider(others)
        self._sampler = others.sampler
        self._tracer = own.get_tracer("headrace", version("headrace"))
        self._exiting = threading.Event()
        threading.Thread(target=self._flush_when_due, name="headrace-traces", daemon=True).start()
        atexit.register(self._at_exit)

    def samples(self, trace_id: int, parent: Parent | None) -> bool:
        decision = self._sampler.should_sample(context_of(parent), trace_id, "invoke_agent").decision
        return decision is Decision.RECORD_AND_SAMPLE

    def emit(
        self,
        name: str,
        ids: Parent,
        parent: Parent | None,
        times: tuple[float, float],
        attributes: Attributes,
        *,
        kind: SpanKind = SpanKind.INTERNAL,
        error: tuple[str, str | None] | None = None,
        events: Sequence[Event] = (),
    ) -> None:
        """Queue a span that is over. An `error` is a code and a description."""
        _ids.set(ids)
        began, ended = times
        span = self._tracer.start_span(name, context_of(parent), kind, _given(attributes), start_time=_nanos(began))
        for event, at, details in events:
            span.add_event(event, _given(details), _nanos(at))
        if error:
            span.set_attribute("error.type", error[0])
            span.set_status(StatusCode.ERROR, error[1])
        span.end(_nanos(max(began, ended)))

    def _flush_when_due(self) -> None:
        """On a thread that the process need not wait for, since the SDK's own limit does not cut an export short.

        It is started early, because Python 3.12 starts none at exit.
        """
        self._exiting.wait()
        self._processor.force_flush()
        self._complaints.over.set()

    def _at_exit(self) -> None:
        self._complaints.over.clear()
        self._exiting.set()
        self._complaints.over.wait(EXIT_SECS)


@cache
def pipeline() -> Pipeline:
    return Pipeline()


def context_of(parent: Parent | None, within: Context | None = None) -> Context:
    within = Context() if within is None else within
    if parent is None:
        return within
    span = SpanContext(parent.trace_id, parent.span_id, is_remote=True, trace_flags=TraceFlags(parent.sampled))
    return trace.set_span_in_context(NonRecordingSpan(span), within)


class _GivenIds(IdGenerator):
    def generate_trace_id(self) -> int:
        return _ids.get().trace_id

    def generate_span_id(self) -> int:
        return _ids.get().span_id


class _WithoutMcp(TracerProvider):
    """The MCP library's spans hold what servers say in their errors."""

    def get_tracer(self, instrumenting_module_name: str, *more: Any, **named: Any) -> trace.Tracer:
        if instrumenting_module_name == _MCP_TRACER:
            return trace.NoOpTracer()
        return super().get_tracer(instrumenting_module_name, *more, **named)


class _Complaints(logging.Filter):
    """The exporter logs each try that fails, which is the only early sign of a dead collector."""

    def __init__(self) -> None:
        super().__init__()
        self.over = threading.Event()
        """Set when there is no use in waiting for the export."""
        self._told_at = -math.inf

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        if monotonic() - self._told_at > _QUIET_SECS:
            self._told_at = monotonic()
            log.warning("The trace collector takes no spans. Runs go on without it. %s", record.getMessage())
        self.over.set()
        return False


def _exporter(complaints: logging.Filter) -> SpanExporter:
    chosen = setting("OTEL_TRACES_EXPORTER") or "otlp"
    if chosen == "console":
        return ConsoleSpanExporter(out=sys.stderr)
    if chosen != "otlp":
        raise SetupError(f"OTEL_TRACES_EXPORTER is {chosen!r}. Set it to otlp, console or none.")
    protocol = setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or setting("OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol not in ("", "http/protobuf", "grpc"):
        raise SetupError(
            f"The OTLP protocol is {protocol!r}. Set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf or grpc."
        )
    package = f"opentelemetry.exporter.otlp.proto.{'grpc' if protocol == 'grpc' else 'http'}"
    for logger in ("trace_exporter", "exporter"):
        logging.getLogger(f"{package}.{logger}").addFilter(complaints)
    try:
        exporter: SpanExporter = import_module(f"{package}.trace_exporter").OTLPSpanExporter()
    except ModuleNotFoundError:
        raise SetupError(
            "Traces over gRPC need the package opentelemetry-exporter-otlp-proto-grpc. Install it, or set "
            "OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf and use the collector's port for that, usually 4318."
        ) from None
    except ValueError as error:
        raise SetupError(f"An OTEL_EXPORTER_OTLP_ variable is not valid: {error}.") from None
    return exporter


def _resource() -> Resource:
    defaults = {"service.name": "headrace", "service.version": version("headrace"), "host.name": socket.gethostname()}
    return Resource.create(defaults | {"process.pid": os.getpid()}).merge(OTELResourceDetector().detect())


def _given(attributes: Attributes) -> dict[str, AttributeValue]:
    return {name: value for name, value in attributes.items() if value is not None}


def _nanos(secs: float) -> int:
    return int(secs * 1e9)
