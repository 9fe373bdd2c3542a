"""Prints what snapshots store and cost, through a client, all actors and the sandbox: `python -m benchmarks.snapshots`.

A call's time is from one request to the model to the next, so it is that of a whole step.
"""

import asyncio
import os
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.machine import describe
from headrace import Client, subjects
from headrace.snapshots.restoring import remove
from headrace.store import streams
from headrace.testing import Reply, Request, call, start_stack

FILE_BYTES = 4000
REPEATS = 9
HISTORY = 300
WORKSPACES = (("10 files", 10, 1), ("5,000 files in 100 folders", 5000, 100), ("5,000 files in one folder", 5000, 1))
GIT = "git -c gc.auto=0"


class Trial:
    def __init__(self) -> None:
        self.replies: list[Reply] = []
        self.asked_at: list[float] = []

    def answer(self, _: Request) -> Reply | str:
        self.asked_at.append(perf_counter())
        return self.replies.pop(0) if self.replies else "done"


def stored_bytes(data: Path) -> int:
    async def ask() -> int:
        async with Client.connect(data=data) as client:
            bucket = client.deployment.names.stream(subjects.bucket_space("executor", subjects.DEFAULT_POOL))
            info = await client.deployment.bus.stream_info(streams.bucket_stream(bucket))
            return int(info["state"]["bytes"]) if info else 0

    return asyncio.run(ask())


def measure(agent: Path, files: int, folders: int) -> None:
    trial = Trial()
    with start_stack(trial.answer, agent) as stack:

        def steps(name: str | None, *replies: Reply) -> None:
            before, trial.replies, trial.asked_at = stored_bytes(stack.data), list(replies), []
            result = stack.client.run("Work.", run_id=run)
            assert result.state == "completed", result.error
            secs = median(later - earlier for earlier, later in zip(trial.asked_at, trial.asked_at[1:], strict=False))
            if name:
                print(
                    f"  {name:<44}{secs * 1000:>9,.1f} ms{(stored_bytes(stack.data) - before) // len(replies):>14,} B"
                )

        def moved(name: str) -> None:
            remove(stack.workspace(run))
            steps(name, call("read_file", path=path(0)))

        def path(number: int) -> str:
            return f"d{number % files % folders}/f{number % files}"

        def edit(number: int) -> Reply:
            return call("edit_file", path=path(number), old="first line", new=f"edit {number}\nfirst line")

        trial.replies = [call("bash", command="true")]
        run = stack.client.run("Start.").run_id
        for number in range(files):
            file = stack.workspace(run) / path(number)
            file.parent.mkdir(exist_ok=True)
            file.write_text(f"first line\n{os.urandom(FILE_BYTES // 2).hex()}")
        steps("first snapshot", call("bash", command="true"))
        steps("read_file", *[call("read_file", path=path(0))] * REPEATS)
        steps("a command that changes nothing", *[call("bash", command="true")] * REPEATS)
        steps("a one-line edit", *map(edit, range(REPEATS)))
        moved("restore with no copy")
        steps(f"{HISTORY} more edits, with the merging of layers", *map(edit, range(HISTORY)))
        moved("restore after those")
        steps(None, call("bash", command=f"git init -q; git add .; sleep 1.1; {GIT} commit -qm all; git status"))
        add = (
            call("bash", command=f"echo {number} >>{path(number)}; git add {path(number)}") for number in range(REPEATS)
        )
        steps("an edit and `git add`", *add)
        steps("a new file of 64 MiB", call("bash", command="head -c 64M /dev/urandom >large"))
        steps("a line put in front of that", call("bash", command="(echo line; cat large) >new; mv new large"))
        moved("restore with that and .git")


def main() -> None:
    print(f"{describe()}\nFiles have {FILE_BYTES:,} B. Median time and mean bytes stored, for one step.")
    with TemporaryDirectory() as agent:
        Path(agent, "instructions.md").write_text("Work.")
        Path(agent, "headrace.toml").write_text(f"history = false\n[limits]\nmax_steps = {2 * HISTORY}\n")
        for name, files, folders in WORKSPACES:
            print(name)
            measure(Path(agent), files, folders)


if __name__ == "__main__":
    main()
