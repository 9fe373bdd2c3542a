"""Prints what undo costs a run in place, through the command line: `python -m benchmarks.undo`."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.machine import describe
from headrace.testing import ScriptedModel, call
from headrace.undo.keeping import database

FILE_BYTES = 4000
PER_FOLDER = 50
MORE_CALLS = 10


def measure(root: Path, files: int) -> str:
    folder, data = root / "project", root / "data"
    for number in range(files):
        (below := folder / str(number // PER_FOLDER)).mkdir(parents=True, exist_ok=True)
        (below / f"{number}.txt").write_text(os.urandom(FILE_BYTES // 2).hex())
    os.sync()
    with ScriptedModel() as model:

        def timed(*arguments: str, calls: int = 1) -> float:
            model.script = [*[call("bash", command=f"echo {n} >>0/0.txt") for n in range(calls)], "Done."]
            environment = {**os.environ, **model.env, "HEADRACE_HOME": str(root / "home")}
            command, began = [sys.executable, "-m", "headrace", *arguments, "--data", str(data)], perf_counter()
            subprocess.run(command, cwd=root, env=environment, check=True, capture_output=True)
            return perf_counter() - began

        run = ("run", "Edit.", "--model", "openai/scripted")
        in_place = (*run, "--workspace", str(folder))
        cold, warm, longer = timed(*in_place), timed(*in_place), timed(*in_place, calls=1 + MORE_CALLS)
        times = (cold, warm, (longer - warm) / MORE_CALLS, timed("undo"), timed(*run, "--from", str(folder)))
    cells = (f"{files:,}", *(f"{secs:.2f} s" for secs in times), f"{database(data).stat().st_size / 1e6:.1f} MB")
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(describe())
    print("| Files | First run | Next run | Each further call | `undo` | A run with `--from` | Kept after three runs |")
    for count in (10, 5000, 50_000):
        with TemporaryDirectory() as temporary:
            print(measure(Path(temporary), count), flush=True)
