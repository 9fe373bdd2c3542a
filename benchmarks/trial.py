"""One system on an empty store, doing batches of runs whose answers are checked."""

import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import task
from benchmarks.processes import Family, spawn
from benchmarks.systems import BenchmarkError, System
from benchmarks.workers.batches import Batch, Outcome

_PATIENCE_SECS = 120
_LOG_LINES = 25
_ENV = {
    "PATH": os.environ.get("PATH", os.defpath),
    "LANG": "C.UTF-8",
    "OPENAI_API_KEY": "unused",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
}
"""Nothing else is inherited, so no key, proxy or tracing setting of the user's reaches a system."""


@dataclass(frozen=True, slots=True)
class Model:
    port: int

    def calls(self) -> int:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=_PATIENCE_SECS)) as connection:
            connection.request("GET", "/calls")
            return int(connection.getresponse().read())


@contextmanager
def start_model() -> Iterator[Model]:
    with spawn([sys.executable, "-m", "benchmarks.model"], _ENV) as process:
        try:
            yield Model(int(_read_line(process)))
        finally:
            process.kill()


@dataclass(frozen=True, slots=True)
class Trial:
    worker: subprocess.Popen[str]
    family: Family
    model: Model
    data: Path
    began: float
    """`time.perf_counter()` just before the first process was started."""

    def run(self, steps: int, size: int, runs: int = 1, at_once: int = 1) -> Outcome:
        before = self.model.calls()
        print(json.dumps(Batch(task.prompt(steps, size), runs, at_once)), file=self.worker.stdin, flush=True)
        outcome = Outcome(*json.loads(_read_line(self.worker)))
        check(outcome.answers, self.model.calls() - before, steps, size, runs)
        return outcome

    def stored_bytes(self) -> int:
        total = 0
        for path in self.data.rglob("*"):
            with suppress(FileNotFoundError):
                total += path.stat().st_size if path.is_file() else 0
        return total


def check(answers: list[str], model_calls: int, steps: int, size: int, runs: int) -> None:
    """A figure counts only if all the work was done, and done once."""
    right = task.answer(steps, steps * size)
    if answers != [right] * runs:
        raise BenchmarkError(f"Expected {runs} times {right!r}, and got {len(answers)} of {set(answers)}.")
    if model_calls != runs * (steps + 1):
        raise BenchmarkError(f"Expected {runs * (steps + 1)} model calls, and got {model_calls}.")


@contextmanager
def start_trial(system: System, model: Model, scratch: Path) -> Iterator[Trial]:
    """Start the server and the worker together, and wait for neither."""
    with ExitStack() as stack:
        home = Path(stack.enter_context(TemporaryDirectory(prefix="trial-", dir=scratch)))
        data, log_file = home / "data", home / "log"
        data.mkdir()
        log = stack.enter_context(log_file.open("ab"))
        env = _ENV | {"HOME": str(home), "BENCH_DATA": str(data)}
        env["OPENAI_BASE_URL"] = f"http://127.0.0.1:{model.port}/v1"
        command, server = system.command, system.server(data) if system.server else None
        family = Family()
        began = time.perf_counter()
        try:
            if server:
                env |= server.env
                stack.enter_context(spawn(server.command, env, log, piped=False))
            yield Trial(stack.enter_context(spawn(command, env, log)), family, model, data, began)
        except BenchmarkError as error:
            last_lines = log_file.read_text(errors="replace").splitlines()[-_LOG_LINES:]
            raise BenchmarkError("\n".join([f"{system.title}: {error}", *last_lines])) from None
        finally:
            family.kill()


def _read_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    if not select.select([process.stdout], [], [], _PATIENCE_SECS)[0]:
        raise BenchmarkError(f"No answer came in {_PATIENCE_SECS} s.")
    if line := process.stdout.readline():
        return str(line)
    raise BenchmarkError("The process ended before it answered.")
