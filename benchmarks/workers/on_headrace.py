"""Headrace on its defaults: the embedded server, every actor in this process, and the public client."""

import os
from pathlib import Path

from headrace.bus.embedded import EmbeddedServer

_AGENT = Path(__file__).parents[1] / "agent"


async def work(server: EmbeddedServer, data: Path) -> None:
    from benchmarks.workers.batches import take_batches
    from headrace import Client
    from headrace.actors import Options, serve
    from headrace.agent.folder import load_agent

    agent = load_agent(_AGENT)
    async with Client.at(server) as client:

        async def run(prompt: str) -> str:
            result = await client.run(prompt)
            return result.response if result.state == "completed" else f"{result.state}: {result.error}"

        await agent.publish(client.deployment)
        async with serve(client.connection, Options(agent=agent, data=data)):
            await take_batches(run)


def main() -> None:
    data = Path(os.environ["BENCH_DATA"])
    server = EmbeddedServer(data)
    server.launch()  # It starts while the rest is imported, as a peer's server does.
    import uvloop

    uvloop.run(work(server, data))


if __name__ == "__main__":
    main()
