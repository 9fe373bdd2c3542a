"""Actors in the test's own event loop, for tests that reach between them."""

from contextlib import asynccontextmanager

from headrace import Client
from headrace.actors import Options, serve
from headrace.agent.folder import load_agent

NO_SANDBOX = ("supervisor", "model", "host")

# Each call leaves a line in a file, so a test counts what really ran.
TOOLS = """
import asyncio
import pathlib

import headrace


@headrace.tool
async def note(path: str, text: str = "x", until: str = "", result_bytes: int = 2) -> str:
    with open(path, "a") as file:
        file.write(text + "\\n")
    try:
        while until and not pathlib.Path(until).exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        pathlib.Path(path + ".stopped").touch()
        raise
    return "o" * result_bytes
"""


@asynccontextmanager
async def hosted(url, model, folder=None, kinds=NO_SANDBOX, **options):
    """A client, on a connection of its own that also carries these actors."""
    agent = load_agent(folder, model=model and model.endpoint)
    async with Client.connect(url) as client:
        await agent.publish(client.deployment)
        async with serve(client.connection, Options(agent=agent, **{"drain_secs": 0} | options), kinds):
            yield client
