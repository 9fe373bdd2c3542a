"""An OTLP/HTTP receiver on loopback, which decodes with the protocol's own definitions."""

import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.waiting import wait_for


@dataclass(frozen=True)
class Span:
    name: str
    trace: str
    id: str
    parent: str
    secs: tuple[float, float]
    attributes: dict
    resource: dict
    error: str | None
    """The status's message, if the status is an error."""
    events: list[str]


def _value(value):
    found = getattr(value, kind := value.WhichOneof("value"))
    return [_value(each) for each in found.values] if kind == "array_value" else found


def _fields(attributes):
    return {each.key: _value(each.value) for each in attributes}


class Collector:
    def __init__(self):
        self.spans, self.bodies = [], []

    def __enter__(self):
        receive = self._receive

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                assert (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
                receive(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._server.server_port}"}
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def trace(self, trace_id, *names):
        """The trace's spans by name, once it has all of these."""

        def complete():
            found = {span.name: span for span in self.spans if span.trace == trace_id}
            return found.keys() >= set(names) and found

        return wait_for(complete)

    def trace_of(self, run_id, *names):
        def own():
            return [span for span in self.spans if span.attributes.get("gen_ai.conversation.id") == run_id]

        return self.trace(wait_for(own)[0].trace, *names)

    def _receive(self, body):
        self.bodies.append(body)
        self.spans += [
            Span(
                span.name,
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                (span.start_time_unix_nano / 1e9, span.end_time_unix_nano / 1e9),
                _fields(span.attributes),
                _fields(process.resource.attributes),
                span.status.message if span.status.code == span.status.STATUS_CODE_ERROR else None,
                [event.name for event in span.events],
            )
            for process in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in process.scope_spans
            for span in scope.spans
        ]
