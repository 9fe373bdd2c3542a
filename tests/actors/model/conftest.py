import os
import warnings
from contextlib import aclosing, asynccontextmanager

import pytest
import pytest_asyncio
from msgspec.structs import replace

from headrace import Client
from headrace.actors import Options, serve
from headrace.actors.model import retries
from headrace.actors.model.caller import Caller, Question
from headrace.agent.folder import load_agent
from headrace.messages.entries import CallModel, Submitted
from headrace.messages.models import Endpoint
from headrace.run.state import Run, Turn
from headrace.store.deployment import Deployment
from headrace.subjects import Subjects
from tests.actors.model.providers import Provider
from tests.support.hosting import NO_SANDBOX

TOOLS = '''
import headrace

@headrace.tool
def add(a: int = 0, b: int = 1) -> int:
    """Add two numbers."""
    return a + b
'''


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_BACKOFF_SECS", 0.001)


@pytest.fixture(autouse=True)
def quiet_pydantic():
    """litellm hides these itself, and pytest brings them back."""
    warnings.filterwarnings("ignore", ".*(`ReadOnly` qualifier|attribute on the instance is deprecated)")


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest_asyncio.fixture
async def provider():
    async with Provider() as provider:
        yield provider


class Asker:
    """Asks through the model caller, and keeps what someone who watches would see."""

    def __init__(self, caller, url, own):
        self._own = own
        self._caller = caller
        self._url = url
        self.shown = []

    def write(self, text):
        self.shown.append(text)

    def restart(self):
        self.shown.clear()

    async def __call__(self, model, steps=(), task=(), **endpoint):
        revision = load_agent(model=Endpoint(model, **{"url": self._url, "max_retries": 2} | endpoint)).revision
        return await self.of(revision, steps, **dict(task))

    async def by_name(self, model):
        revision = load_agent().revision
        return await self.of(replace(revision, config=replace(revision.config, model=model)))

    async def of(self, revision, steps=(), **fields):
        self._own[:] = revision.config.models.values()
        task = Submitted("t1", "Go.", revision.plan(revision.id), **fields)
        run, order = Run("run", [task, *steps], last_task=task), CallModel("1", 0, 0)
        return await self._caller.ask(Question(order, run, Turn(task, task.plan, 0), revision, self))


@pytest_asyncio.fixture
async def ask(provider):
    """With no server, so for calls that need no stored file and no limit across workers."""
    own = []
    async with aclosing(Caller(Deployment(None, Subjects(), None, None, None), own)) as caller:
        yield Asker(caller, provider.url, own)


@pytest.fixture(params=["openai/m", "hosted_vllm/m"], ids=["direct", "litellm"])
def model(request):
    """The same server, reached by each path."""
    return request.param


@pytest_asyncio.fixture
async def deploy(server, make_agent, provider):
    """Publishes an agent whose `model = "main"` is at the provider, and hosts it on a real server."""

    @asynccontextmanager
    async def deploy(model="openai/m", top="", endpoint="", files=(), kinds=NO_SANDBOX):
        toml = f'model = "main"\n{top}\n[models.main]\nmodel = "{model}"\nurl = "{provider.url}"\n{endpoint}\n'
        agent = load_agent(make_agent({"headrace.toml": toml, "tools/maths.py": TOOLS, **dict(files)}))
        async with Client.connect(server.url) as client:
            await agent.publish(client.deployment)
            async with serve(client.connection, Options(agent=agent, drain_secs=0), kinds):
                yield client

    return deploy
