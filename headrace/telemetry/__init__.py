"""Traces and metrics. Their libraries are imported only by a process that has them switched on."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from headrace.telemetry.observer import Observer

_SWITCHES = ("OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


def setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def observer(metrics: "CollectorRegistry | None" = None) -> "Observer | None":
    """None if neither traces nor metrics are wanted."""
    off = setting("OTEL_SDK_DISABLED") == "true" or setting("OTEL_TRACES_EXPORTER") == "none"
    traces = not off and any(map(setting, _SWITCHES))
    if not traces and metrics is None:
        return None
    from headrace.telemetry.observer import Observer

    return Observer(traces, metrics)
