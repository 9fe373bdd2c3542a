"""Prints what the recorder costs: `python -m benchmarks.recorder [--runs N] [--steps N]`.

One real run is copied into the streams many times over, on a server that does not sync, which only saves time here.
"""

import argparse
import asyncio
import socket
import subprocess
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import msgspec
import psutil
import uvloop

from headrace import Client, ids
from headrace.actors import Options, serve
from headrace.agent.folder import load_agent
from headrace.bus import reader
from headrace.bus.embedded.binary import find_server
from headrace.bus.jetstream import Stored
from headrace.messages.base import encode
from headrace.messages.entries import Envelope, Submitted
from headrace.testing import ScriptedModel, call

AGENT = Path(__file__).parent / "agent"
QUERIES = {
    "nothing": ("SELECT 1", []),
    "newest 50 runs": ("FROM runs ORDER BY updated_at DESC LIMIT 50", []),
    "filtered runs": (
        "SELECT *, count(*) OVER () FROM runs WHERE state = ? AND channel = ? AND title ILIKE ? "
        "ORDER BY updated_at DESC LIMIT 50",
        ["completed", "C7", "%ticket%77%"],
    ),
    "daily_cost": ("FROM daily_cost", []),
    "daily_latency": ("FROM daily_latency", []),
    "all runs": ("FROM runs", []),
}


@asynccontextmanager
async def own_server(folder: Path) -> AsyncIterator[tuple[Client, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [str(find_server()), "-js", "-a", "127.0.0.1", "-p", str(port), "-sd", str(folder)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not psutil.Process(server.pid).net_connections():
                await asyncio.sleep(0.05)
            async with Client.connect(f"nats://127.0.0.1:{port}") as client:
                yield client, psutil.Process(server.pid)
        finally:
            server.kill()


async def real_run(client: Client, steps: int, folder: Path = AGENT) -> list[Stored]:
    """Its journal, which is then taken out of the stream."""
    bus, names = client.deployment.bus, client.deployment.names
    with ScriptedModel([*[call("fetch", page=1, size=200)] * steps, "Done."]) as model:
        agent = load_agent(folder, model=model.endpoint)
        await agent.publish(client.deployment)
        async with serve(client.connection, Options(agent=agent), ["supervisor", "model", "host"]):
            result = await client.run("Go.")
    assert result.state == "completed", result
    stream, subject = names.run_stream(names.shard(result.run_id)), names.entry(result.run_id)
    async with aclosing(reader.read(bus, stream, subject)) as entries:
        journal = [stored async for stored in entries]
    await bus.api(f"STREAM.PURGE.{stream}", {"filter": subject})
    return journal


async def copy(client: Client, journal: list[Stored], numbers: range) -> None:
    bus, names = client.deployment.bus, client.deployment.names
    infos = [await bus.api(f"STREAM.INFO.{names.run_stream(shard)}") for shard in range(names.shards)]
    last_seqs = [info["state"]["last_seq"] for info in infos]
    entries = [(names.run_and_lane(each.subject)[1], msgspec.json.decode(each.data, type=Envelope)) for each in journal]
    for number in numbers:
        run, tails = ids.new_run_id(str(number)), dict[str, int]()
        for lane, envelope in entries:
            body = envelope.body
            if isinstance(body, Submitted):
                body = msgspec.structs.replace(body, text=f"Mend ticket {number}.", reply_to=f"slack:C{number % 10}")
            data = encode(msgspec.structs.replace(envelope, prev=tails.get(lane, 0), body=body))
            last_seqs[names.shard(run)] += 1
            tails[lane] = last_seqs[names.shard(run)]
            await client.connection.publish(names.entry(run, lane), data)
        if number % max(1, 2000 // len(entries)) == 0 or number == numbers[-1]:
            for shard, seq in enumerate(last_seqs):  # The server drops what comes too fast.
                while (await bus.api(f"STREAM.INFO.{names.run_stream(shard)}"))["state"]["last_seq"] < seq:
                    await asyncio.sleep(0.005)


@contextmanager
def measured(what: str, entries: int, steps: int, server: psutil.Process) -> Iterator[None]:
    def cpu_secs() -> list[float]:
        own = psutil.Process()
        children = [child for child in own.children() if child != server]
        return [sum(sum(each.cpu_times()[:2]) for each in group) for group in ([own], children, [server])]

    before, start = cpu_secs(), perf_counter()
    yield
    rate = entries / (perf_counter() - start)
    own, duck, nats = ((now - then) * 1000 / steps for then, now in zip(before, cpu_secs(), strict=True))
    print(
        f"{what}: {rate:,.0f} entries/s; {own + duck + nats:.3f} CPU ms a step "
        f"(recorder {own:.3f}, DuckDB {duck:.3f}, server {nats:.3f})"
    )


async def measure(folder: Path, runs: int, steps: int) -> None:
    async with own_server(folder / "nats") as (client, server):
        journal = await real_run(client, steps)
        print(f"{runs:,} runs of {steps} tool calls and an answer, {runs * len(journal):,} entries")
        more = max(1, min(runs // 2, 10_000 // len(journal)))
        await copy(client, journal, range(runs - more))
        async with serve(client.connection, Options(data=folder), ["recorder"]):
            for what, count in (("rebuild", runs - more), ("a further batch", more)):
                with measured(what, count * len(journal), count * max(steps, 1), server):
                    ((recorded,),) = (await client.sql("SELECT count(*) FROM runs WHERE state = 'completed'")).rows
                if what == "rebuild":
                    await copy(client, journal, range(recorded, runs))
            assert recorded == runs
            for name, (query, parameters) in QUERIES.items():
                times = []
                for _ in range(5):
                    start = perf_counter()
                    await client.sql(query, parameters)
                    times.append(perf_counter() - start)
                print(f"query, {name}: {median(times) * 1000:,.0f} ms")
        print(f"file: {sum(path.stat().st_size for path in folder.glob('records/*')) / 1e6:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=10)
    given = parser.parse_args()
    with TemporaryDirectory() as folder:
        uvloop.run(measure(Path(folder), given.runs, given.steps))


if __name__ == "__main__":
    main()
