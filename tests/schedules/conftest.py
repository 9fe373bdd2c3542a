"""One server for all cases, each of which has a root of its own on it."""

import time
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count

import pytest
import pytest_asyncio

from headrace import Agent, Client
from headrace.actors import Options, serve
from headrace.actors.scheduler.actor import running
from headrace.agent.folder import load_agent
from headrace.bus import reader
from headrace.messages.posts import Post
from headrace.store import streams
from headrace.store.schedules import decode
from tests.support.hosting import NO_SANDBOX
from tests.support.processes import NatsServer
from tests.support.waiting import eventually

_roots = count()


class World:
    """A deployment whose schedulers run on a clock that the test can put forward."""

    def __init__(self, url, client, model, stack):
        self.url, self.client, self.model, self.stack = url, client, model, stack
        self.names, self.bus = client.deployment.names, client.deployment.bus
        self.ahead = 0

    def clock(self):
        return time.time() + self.ahead

    def go_to(self, instant):
        self.ahead = instant - time.time()

    async def publish(self, *schedules, **settings):
        agent = Agent(**{"name": "helper"} | settings, schedules=list(schedules))
        loaded = load_agent(agent, model=self.model.endpoint)
        await loaded.publish(self.client.deployment)
        return loaded

    async def host(self, agent, kinds=NO_SANDBOX):
        options = Options(root=self.names.root, agent=agent, drain_secs=0)
        await self.stack.enter_async_context(serve(self.client.connection, options, kinds))

    @asynccontextmanager
    async def schedulers(self, number=1):
        async with AsyncExitStack() as stack:
            for _ in range(number):
                client = await stack.enter_async_context(Client.connect(self.url, root=self.names.root))
                await stack.enter_async_context(running(client.deployment, self.clock))
            yield

    async def history(self, name, *states):
        """The firings from the oldest on, once they are in these states."""
        seen = None

        async def reached():
            nonlocal seen
            seen = (await self.client.firings(name))[::-1]
            return tuple(firing.state for firing in seen) == states

        try:
            await eventually(reached)
        except TimeoutError:
            pytest.fail(f"Waited for {states}, and the history is {seen}")
        return seen

    async def notices(self, number):
        """What waits for the bridge, once that is so much."""

        async def posted():
            found = reader.read(self.bus, self.names.bridge_stream("slack"), self.names.bridge("slack", "out.>"))
            texts = [decode(stored, Post).text async for stored in found]
            return len(texts) >= number and texts

        return await eventually(posted)


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    server = NatsServer(tmp_path_factory.mktemp("schedules")).start()
    yield server
    server.kill()


@pytest_asyncio.fixture
async def world(shared_server, model):
    model.script = lambda request: "Done."
    async with Client.connect(shared_server.url, root=f"case{next(_roots)}") as client, AsyncExitStack() as stack:
        await client.deployment.bus.create_stream(streams.bridge(client.deployment.names, "slack"))
        yield World(shared_server.url, client, model, stack)
