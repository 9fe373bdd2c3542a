import json
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from benchmarks import report, task
from benchmarks.systems import BenchmarkError
from benchmarks.trial import check
from benchmarks.workloads import WORKLOADS


def python(*arguments: str) -> str:
    """The harness changes its process's network and adopts orphans, so it never runs in pytest's."""
    done = subprocess.run([sys.executable, *arguments], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_headrace_and_the_floor_are_measured_end_to_end(tmp_path: Path) -> None:
    arguments = "-m benchmarks --rounds 1 --systems floor headrace --workloads C --out"

    table = python(*arguments.split(), str(tmp_path))

    assert [row.split(" | ")[0] for row in table.splitlines()[2:4]] == ["| Plain loop, not durable", "| Headrace"]
    samples = json.loads((tmp_path / "results.json").read_text())["samples"]
    assert samples["floor"]["stored_mb"] == [0]
    assert samples["headrace"]["stored_mb"][0] > 0.3, "0.4 MB of random base64 cannot be kept in less"
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]


def test_a_server_that_detaches_is_counted_and_ended() -> None:
    program = """
        import os, time
        from benchmarks.processes import Family

        family = Family()
        reading, writing = os.pipe()
        if not (parent := os.fork()):
            if not os.fork():
                os.setsid()
                ballast = b"x" * 2**26
                while time.process_time() < 0.1:
                    pass
                os.write(writing, b"%d" % os.getpid())
                time.sleep(60)
            os._exit(0)
        os.waitpid(parent, 0)
        print(int(os.read(reading, 16)), family.cpu_secs(), family.resident_bytes())
        family.kill()
    """

    pid, cpu_secs, resident_bytes = python("-c", textwrap.dedent(program)).split()

    assert float(cpu_secs) >= 0.05
    assert float(resident_bytes) >= 2**26
    assert not psutil.pid_exists(int(pid))


@pytest.mark.parametrize(
    ("answers", "model_calls", "complaint"),
    [
        ([task.answer(3, 300), task.answer(3, 250)], 8, "250 bytes"),
        ([task.answer(3, 300)], 8, "got 1 of"),
        ([task.answer(3, 300)] * 2, 9, "Expected 8 model calls, and got 9"),
    ],
)
def test_work_that_was_cut_lost_or_repeated_gives_no_figure(
    answers: list[str], model_calls: int, complaint: str
) -> None:
    with pytest.raises(BenchmarkError, match=complaint):
        check(answers, model_calls, steps=3, size=100, runs=2)


def test_each_column_is_set_against_its_own_best_peer() -> None:
    samples = {
        "floor": {"steps_per_sec": [9000.0], "step_cpu_ms": [0.1]},
        "headrace": {"steps_per_sec": [700.0, 500.0, 600.0], "step_cpu_ms": [4.0]},
        "langgraph": {"steps_per_sec": [100.0], "step_cpu_ms": [2.0]},
        "restate": {"steps_per_sec": [200.0], "step_cpu_ms": [8.0]},
        "restate-aiohttp": {"steps_per_sec": [400.0], "step_cpu_ms": [1.0]},
    }

    rows = report.table(samples, WORKLOADS["B"].metrics).splitlines()

    assert "| Headrace | 600 (500 to 700) | 4.00 |" in rows
    assert rows[-2:] == [
        "| **Headrace against the best peer** | 3.00x better | 2.00x worse |",
        "| **Headrace against Restate, aiohttp** | 1.50x better | 4.00x worse |",
    ]
