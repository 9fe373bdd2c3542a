"""Prints what a prune costs: `python -m benchmarks.pruning [--runs N] [--steps N]`.

One real run is copied many times over, each copy with a marker, a result and an object of its own. A tenth are
left waiting for its result, so that the streams keep holes. The server does not sync.
"""

import argparse
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import psutil
import uvloop

from benchmarks.recorder import copy, own_server, real_run
from headrace import Client, ids
from headrace.bus.jetstream import Stored
from headrace.messages.base import FORMAT, encode
from headrace.messages.index import Marker
from headrace.pruning.side_by_side import each


async def fill(client: Client, journal: list[Stored], runs: int) -> None:
    deployment = client.deployment

    async def surround(number: int) -> None:
        run, blob = ids.new_run_id(str(number)), await deployment.blobs.put("FILES_default", b"%2000d" % number)
        await deployment.index.mark(str(number), Marker(FORMAT, run, number, "revision"))
        await deployment.bus.publish(deployment.names.results, encode({"run_id": run, "blob": blob}))

    await each(surround, range(runs))
    for start in range(0, runs, 1000):
        await copy(client, journal, range(start, min(start + 900, runs)))
        await copy(client, journal[:-1], range(start + 900, min(start + 1000, runs)))


@contextmanager
def measured(what: str, runs: int, server: psutil.Process) -> Iterator[None]:
    def cpu_secs() -> list[float]:
        return [sum(process.cpu_times()[:2]) for process in (psutil.Process(), server)]

    before, start = cpu_secs(), perf_counter()
    yield
    own, nats = ((now - then) * 1000 / runs for then, now in zip(before, cpu_secs(), strict=True))
    print(f"{what}: {perf_counter() - start:.1f} s; CPU ms a run: prune {own:.2f}, server {nats:.2f}", flush=True)


async def measure(folder: Path, runs: int, steps: int) -> None:
    async with own_server(folder) as (client, server):
        journal = await real_run(client, steps)
        await fill(client, journal, runs)
        print(f"{runs:,} runs of {len(journal)} entries", flush=True)
        with measured("dry run", runs, server):
            planned = await client.prune(0, grace_secs=0, dry_run=True)
        with measured("prune", runs, server):
            done = await client.prune(0, grace_secs=0)
        assert len(done.runs) == len(planned.runs) == done.results
        with measured("again", runs, server):
            assert not (await client.prune(0, grace_secs=0)).runs
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"removed {len(done.runs):,} runs and {done.objects:,} objects; at most {peak_mib} MiB of memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000, help="a multiple of 1,000")
    parser.add_argument("--steps", type=int, default=2)
    given = parser.parse_args()
    with TemporaryDirectory() as folder:
        uvloop.run(measure(Path(folder), given.runs, given.steps))


if __name__ == "__main__":
    main()
