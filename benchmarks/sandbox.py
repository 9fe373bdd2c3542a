"""Prints what a confined `true` costs: `python -m benchmarks.sandbox [IMAGE]`. With an image, in containers."""

import asyncio
import os
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from headrace.actors.executor.folders import Folders
from headrace.actors.executor.link import Link
from headrace.actors.executor.specs import Specs
from headrace.messages.sandbox import SandboxPolicy
from headrace.sandbox_agents.wire import Command, Done

RUNS = [str(number) for number in range(50)]
LAUNCHER = Path(__file__).resolve().parents[1] / "tests" / "sandbox_agents" / "launcher.py"
"""Starts the sandbox process, if asked as on a host that refuses namespaces."""


async def measure(data: Path, policy: SandboxPolicy, *, namespaces: bool = True) -> None:
    folders, runs = Folders(data), RUNS[:5] if policy.image else RUNS
    folders.open()
    specs = Specs(policy, folders, None)
    for run in runs:
        folders.make_workspace(run, None)
        folders.make_private(run, as_user=False)
    link = Link([sys.executable, "-I", str(LAUNCHER), str(os.getuid()), str(int(namespaces)), "99"])
    host = await link.host()
    print(policy.image or ("Without namespaces" if host.no_namespaces else "With namespaces"))

    async def milliseconds(run: str) -> float:
        start = perf_counter()
        done = await link.perform(run, specs.spec(run, policy, in_place=False), Command("true"), 10, print)
        if not isinstance(done, Done) or done.is_error:
            sys.exit(f"`true` failed: {done}")
        return (perf_counter() - start) * 1000

    try:
        for name, turns in (("one run", runs[:1] * 200), ("first call", runs[1:]), (f"{len(runs)} runs", runs * 4)):
            print(f"  {name}: {median([await milliseconds(run) for run in turns]):.1f} ms")
    finally:
        await link.close()
        specs.close()


def main() -> None:
    cases = [(SandboxPolicy("container", image=image), True) for image in sys.argv[1:]]
    for policy, namespaces in cases or [(SandboxPolicy(), True), (SandboxPolicy(), False)]:
        with TemporaryDirectory() as data:
            asyncio.run(measure(Path(data).resolve(), policy, namespaces=namespaces))


if __name__ == "__main__":
    main()
