"""Prints what a confined `true` costs: `python tests/sandbox_agents/measure.py`."""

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
from headrace.sandbox_agents.wire import Command

RUNS = [str(number) for number in range(50)]


async def measure(data, namespaces):
    folders, policy = Folders(data), SandboxPolicy()
    folders.open()
    specs = Specs(policy, folders, None)
    for run in RUNS:
        folders.make_workspace(run, None)
        folders.make_private(run, as_user=False)
    link = Link([sys.executable, Path(__file__).resolve().with_name("launcher.py"), str(os.getuid()), namespaces, "99"])
    print(await link.host())

    async def milliseconds(run):
        start = perf_counter()
        done = await link.perform(run, specs.spec(run, policy, in_place=False), Command("true"), 10, print)
        assert done.exit_code == 0
        return (perf_counter() - start) * 1000

    for name, runs in (("one run", RUNS[:1] * 200), ("first call", RUNS[1:]), ("50 runs", RUNS * 4)):
        print(f"  {name}: {median([await milliseconds(run) for run in runs]):.1f} ms")
    await link.close()


for namespaces in "10":
    with TemporaryDirectory() as data:
        asyncio.run(measure(Path(data).resolve(), namespaces))
