"""The workloads. Each gets a system that was just started on an empty store, and returns its figures."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from benchmarks.trial import Trial

_STEPS = 10
_SMALL_BYTES = 100
_WARM_UP_RUNS = 3
_SETTLE_SECS = 0.5
"""A process that the first answer did not wait for may still be starting, and its memory counts."""


@dataclass(frozen=True, slots=True)
class Metric:
    key: str
    title: str
    more_is_better: bool = False


@dataclass(frozen=True, slots=True)
class Workload:
    measure: Callable[[Trial], tuple[float, ...]]
    metrics: tuple[Metric, ...]
    """One for each figure that `measure` returns."""


def latency(trial: Trial) -> tuple[float]:
    trial.run(_STEPS, _SMALL_BYTES, _WARM_UP_RUNS)
    return (median(trial.run(_STEPS, _SMALL_BYTES, runs=15).run_secs) * 1000,)


def throughput(trial: Trial) -> tuple[float, float]:
    runs = 100
    trial.run(_STEPS, _SMALL_BYTES, _WARM_UP_RUNS)
    before = trial.family.cpu_secs()
    secs = trial.run(_STEPS, _SMALL_BYTES, runs, at_once=50).secs
    return runs * _STEPS / secs, (trial.family.cpu_secs() - before) * 1000 / (runs * _STEPS)


def long_run(trial: Trial) -> tuple[float, float]:
    trial.run(1, _SMALL_BYTES)
    before = trial.stored_bytes()
    secs = trial.run(steps=200, size=2000).secs
    return secs, (trial.stored_bytes() - before) / 1e6


def cold_start(trial: Trial) -> tuple[float, float]:
    trial.run(1, _SMALL_BYTES)
    secs = time.perf_counter() - trial.began
    time.sleep(_SETTLE_SECS)
    return secs, trial.family.resident_bytes() / 2**20


WORKLOADS = {
    "A": Workload(latency, (Metric("run_ms", "A. One run, ms"),)),
    "B": Workload(
        throughput,
        (Metric("steps_per_sec", "B. Steps/s", more_is_better=True), Metric("step_cpu_ms", "B. CPU ms a step")),
    ),
    "C": Workload(long_run, (Metric("long_run_secs", "C. 200 steps, s"), Metric("stored_mb", "C. MB stored"))),
    "D": Workload(cold_start, (Metric("cold_start_secs", "D. Cold start, s"), Metric("memory_mib", "D. Memory, MiB"))),
}
