"""How late real schedulers fire, and what they cost while nothing is due: python -m benchmarks.schedules"""

import asyncio
import time
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from headrace import Agent, Client, Schedule
from headrace.actors import Options, serve
from headrace.agent.folder import load_agent
from headrace.bus.embedded import EmbeddedServer

_IDLE_SECS = 6


async def measure(server: EmbeddedServer, count: int, schedulers: int) -> str:
    root = f"bench{count}x{schedulers}"
    async with Client.at(server, root) as client, AsyncExitStack() as stack:
        due = int(time.time()) + _IDLE_SECS + 4
        schedules = [Schedule(f"s{n}", at=datetime.fromtimestamp(due, UTC), prompt="Go.") for n in range(count)]
        await load_agent(Agent(schedules=schedules), shared=False).publish(client.deployment)
        for _ in range(schedulers):
            await stack.enter_async_context(serve(client.connection, Options(root=root), ["scheduler"]))
        await asyncio.sleep(2)
        before = time.process_time()
        await asyncio.sleep(_IDLE_SECS)
        line = f"{count:3} schedules, {schedulers} schedulers: "
        line += f"idle {(time.process_time() - before) / _IDLE_SECS:.2%} of a core"
        if not count:
            return line
        await asyncio.sleep(due + 3 - time.time())
        bus, names, late, seq = client.deployment.bus, client.deployment.names, [], 0
        while stored := await bus.next(names.task_stream, names.tasks, seq):
            seq = stored.seq
            late.append(1000 * (stored.at - due))
        return f"{line}; {len(late)} tasks, stored {median(late):.0f} ms after their time, the last {max(late):.0f}"


def main() -> None:
    with TemporaryDirectory() as data:
        for case in ((0, 1), (1, 1), (100, 1), (100, 3)):
            server = EmbeddedServer(Path(data))
            print(asyncio.run(measure(server, *case)))
            server.wait_until_stopped()


if __name__ == "__main__":
    main()
