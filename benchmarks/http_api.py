"""Times the HTTP API on a full deployment: `python -m benchmarks.http_api [--runs N] [--steps N]`."""

import argparse
import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from secrets import token_hex
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import aiohttp
import uvloop

from benchmarks.recorder import AGENT, copy, own_server, real_run
from headrace import ids
from headrace.actors import Options, serve
from headrace.bridges import hosting

LONG, SHORT = map(ids.new_run_id, "01")


async def timed(session: aiohttp.ClientSession, path: str) -> None:
    times = []
    for _ in range(5):
        start = perf_counter()
        async with session.get(path, raise_for_status=True) as response:
            size = len(await response.read())
        times.append(perf_counter() - start)
    print(
        f"{path}: {median(times) * 1000:,.0f} ms, the first {times[0] * 1000:,.0f}; {size / 1000:,.0f} kB", flush=True
    )


@asynccontextmanager
async def filled(folder: Path, runs: int, steps: int) -> AsyncIterator[hosting.Host]:
    """The API and a recorder that is up to date. The run `LONG` has the steps, and `SHORT` has 10."""
    os.environ["HEADRACE_TOKEN"] = token_hex(16)
    agent = shutil.copytree(AGENT, folder / "agent")
    (agent / "headrace.toml").write_text(f"[limits]\nmax_steps = {max(steps, 10)}\n")
    async with own_server(folder / "nats") as (client, _):
        long, short, shortest = [await real_run(client, count, agent) for count in (steps - 1, 9, 0)]
        await copy(client, long, range(1))
        await copy(client, short, range(1, 2))
        await copy(client, shortest, range(2, runs))
        async with (
            serve(client.connection, Options(data=folder), ["recorder"]),
            hosting.serve(client, ["http"], http="0") as host,
        ):
            ((recorded,),) = (await client.sql("SELECT count(*) FROM runs WHERE state = 'completed'")).rows
            print(f"{recorded:,} runs; {LONG} has {steps:,} steps, and {SHORT} has 10", flush=True)
            yield host


async def measure(host: hosting.Host) -> None:
    headers = {"Authorization": f"Bearer {os.environ['HEADRACE_TOKEN']}"}
    async with aiohttp.ClientSession(f"{host.url}/headrace/v1/", headers=headers) as session:
        for path in (f"runs/{LONG}", f"runs/{SHORT}", f"runs/{LONG}/events?follow=false"):
            await timed(session, path)
        for path in ("runs", "runs?state=completed&channel=C7&text=ticket 77", "requests", "usage"):
            await timed(session, path)


def main(description: str | None, work: Callable[[hosting.Host], Awaitable[None]]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=2000)
    given = parser.parse_args()

    async def run(folder: Path) -> None:
        async with filled(folder, given.runs, given.steps) as host:
            await work(host)

    with TemporaryDirectory() as folder:
        uvloop.run(run(Path(folder)))


if __name__ == "__main__":
    main(__doc__, measure)
