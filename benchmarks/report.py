"""From samples to a Markdown table."""

from collections.abc import Iterator, Sequence
from statistics import median

from benchmarks.systems import SYSTEMS
from benchmarks.workloads import Metric

Samples = dict[str, dict[str, list[float]]]
"""By system and by metric, one figure for each round."""
Ratios = dict[str, dict[str, float]]
"""By comparison and by metric, how many times better Headrace's median is. Under 1, it is the worse one."""


def ratios(samples: Samples, metrics: Sequence[Metric]) -> Ratios:
    def advantage(ours: str, rivals: list[str], metric: Metric) -> float:
        own = median(samples[ours][metric.key])
        theirs = [median(samples[rival][metric.key]) for rival in rivals]
        return own / max(theirs) if metric.more_is_better else min(theirs) / own

    return {
        f"{SYSTEMS[ours].title} against {title}": {metric.key: advantage(ours, rivals, metric) for metric in metrics}
        for ours in _in_role(samples, "headrace")
        for title, rivals in _comparisons(samples)
    }


def table(samples: Samples, metrics: Sequence[Metric]) -> str:
    rows = [["System", *(metric.title for metric in metrics)], ["---", *("--:" for _ in metrics)]]
    rows += [
        [SYSTEMS[name].title, *(_spread(figures[metric.key]) for metric in metrics)]
        for name, figures in samples.items()
    ]
    rows += [
        [f"**{title}**", *map(_verdict, by_metric.values())] for title, by_metric in ratios(samples, metrics).items()
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _in_role(samples: Samples, role: str) -> list[str]:
    return [name for name in samples if SYSTEMS[name].role == role]


def _comparisons(samples: Samples) -> Iterator[tuple[str, list[str]]]:
    if peers := _in_role(samples, "peer"):
        yield "the best peer", peers
    for control in _in_role(samples, "control"):
        yield SYSTEMS[control].title, [control]


def _spread(figures: list[float]) -> str:
    middle = median(figures)
    style = ",.0f" if middle >= 100 or not middle else ".1f" if middle >= 10 else ".2f"
    mid, low, high = (format(figure, style) for figure in (middle, min(figures), max(figures)))
    return mid if low == high else f"{mid} ({low} to {high})"


def _verdict(ratio: float) -> str:
    return f"{ratio:.2f}x better" if ratio >= 1 else f"{1 / ratio:.2f}x worse"
