"""The W3C `traceparent`, by which a turn joins the trace of whoever asked for it. This needs no library."""

import re
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from typing import NamedTuple

HEADER = "traceparent"

incoming: ContextVar[str | None] = ContextVar("traceparent", default=None)
"""That of the request which is being served."""

_FORM = re.compile(r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")


class Parent(NamedTuple):
    trace_id: int
    span_id: int
    sampled: bool

    def __str__(self) -> str:
        return f"00-{self.trace_id:032x}-{self.span_id:016x}-{self.sampled:02x}"


def parse(text: str | None) -> Parent | None:
    """One that is malformed counts as none, as the standard says."""
    found = _FORM.fullmatch(text.strip().lower()) if text else None
    if found is None or (found[1] == "00" and found[5]):
        return None
    return Parent(int(found[2], 16), int(found[3], 16), bool(int(found[4], 16) & 1))


def among(headers: Mapping[str, str] | None) -> str | None:
    """NATS keeps the case of a header's name, and Go's libraries write `Traceparent`."""
    parent = headers and next((parse(value) for name, value in headers.items() if name.lower() == HEADER), None)
    return str(parent) if parent else None


def current() -> str | None:
    """The caller's span. A program that has not imported OpenTelemetry has none."""
    if get_current_span := getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None):
        span = get_current_span().get_span_context()
        if span.is_valid:
            return str(Parent(span.trace_id, span.span_id, span.trace_flags.sampled))
    return incoming.get()
