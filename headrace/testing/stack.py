"""The real stack for a test: a nats-server, the actors, the sandbox and a client."""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from anyio.from_thread import start_blocking_portal

from headrace.actors import KINDS, Options, serve
from headrace.agent.definition import Agent
from headrace.agent.folder import load_agent
from headrace.bus.embedded import EmbeddedServer
from headrace.client import BlockingClient, Client
from headrace.testing.model import ScriptedModel
from headrace.testing.script import Script


@dataclass(frozen=True, slots=True)
class Stack:
    client: BlockingClient
    model: ScriptedModel
    data: Path
    """`Client.connect(data=...)` and `headrace --data` reach the same server."""

    def workspace(self, run_id: str) -> Path:
        return self.data / "workspaces" / run_id


@contextmanager
def start_stack(
    script: Script = (), agent: Agent | Path | str | None = None, *, kinds: Iterable[str] = KINDS
) -> Iterator[Stack]:
    """Publish the agent, with the scripted model in place of its own, and host its actors."""
    with ExitStack() as stack:
        data = Path(stack.enter_context(TemporaryDirectory(prefix="headrace-")))
        server = EmbeddedServer(data)
        server.launch()
        stack.callback(server.wait_until_stopped)
        stack.callback(server.release)
        model = stack.enter_context(ScriptedModel(script))
        loaded = load_agent(agent, model=model.endpoint, shared=False)
        config = loaded.revision.config
        options = Options(agent=loaded, data=data, pools=config.pools, sandbox=config.sandbox, drain_secs=0)

        @asynccontextmanager
        async def hosted() -> AsyncIterator[Client]:
            async with Client.at(server) as client:
                await loaded.publish(client.deployment)
                async with serve(client.connection, options, kinds):
                    yield client

        portal = stack.enter_context(start_blocking_portal())
        client = stack.enter_context(portal.wrap_async_context_manager(hosted()))
        yield Stack(BlockingClient(portal, client), model, data)
