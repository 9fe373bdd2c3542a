"""Measure the systems in interleaved rounds. The table goes to standard output, and progress to standard error."""

import argparse
import json
import os
import sys
from pathlib import Path

from benchmarks import machine, network, report
from benchmarks.systems import SYSTEMS, WORK, BenchmarkError
from benchmarks.trial import start_model, start_trial
from benchmarks.workloads import WORKLOADS, cold_start


def measure(systems: list[str], workloads: list[str], rounds: int, scratch: Path) -> report.Samples:
    samples: report.Samples = {name: {} for name in systems}
    with start_model() as model:
        # One start that is not counted, so that each system's bytecode is compiled and its files are cached.
        for name in systems:
            with start_trial(SYSTEMS[name], model, scratch) as trial:
                cold_start(trial)
        for number in range(rounds):
            first = number % len(systems)
            for letter in workloads:
                workload = WORKLOADS[letter]
                for name in systems[first:] + systems[:first]:
                    with start_trial(SYSTEMS[name], model, scratch) as trial:
                        figures = workload.measure(trial)
                    for metric, figure in zip(workload.metrics, figures, strict=True):
                        samples[name].setdefault(metric.key, []).append(figure)
                        print(f"round {number + 1}  {name:<16} {metric.title:<18} {figure:9.2f}", file=sys.stderr)
    return samples


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument(
        "--out", type=Path, default=WORK, help="the folder for results.json and the stores, so its disk is the one used"
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    systems = [name for name in SYSTEMS if name in arguments.systems]
    workloads = [letter for letter in WORKLOADS if letter in arguments.workloads]
    out = arguments.out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    if not (isolated := network.isolate()):
        print("This machine allows no network namespace. Only settings keep telemetry off.", file=sys.stderr)

    load = os.getloadavg()[0]
    samples = measure(systems, workloads, arguments.rounds, out)
    metrics = [metric for letter in workloads for metric in WORKLOADS[letter].metrics]
    about = {"machine": machine.describe(), "rounds": arguments.rounds, "load": load, "isolated": isolated}
    results = out / "results.json"
    results.write_text(json.dumps(about | {"samples": samples, "ratios": report.ratios(samples, metrics)}, indent=2))
    print(f"Every figure is in {results}\n", file=sys.stderr)
    print(report.table(samples, metrics))
    print(f"\nThe median (lowest to highest). Rounds: {arguments.rounds}. Load average at the start: {load:.1f}.")
    print(f"{about['machine']}.")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
