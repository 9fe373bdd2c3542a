"""For what is one platform's own: the bridge runs in the test's process, beside a stack that all cases share."""

import os
import re
from contextlib import ExitStack, asynccontextmanager

import msgspec
import pytest
from anyio.from_thread import start_blocking_portal

from headrace import Client
from headrace.bridges.hosting import serve
from headrace.messages.config import Config
from headrace.testing import call
from headrace.testing.stack import start_stack
from tests.support.hosting import NO_SANDBOX


def script(request):
    if request.messages[-1]["role"] == "tool":
        return request.texts("tool")[-1]
    said = re.search(r"(?m)^say (.*)", request.texts("user")[-1])[1]
    if said == "question":
        return call("ask_human", question="Which one?")
    return call("request_approval", action="Ship.") if said == "approval" else said


@pytest.fixture(scope="module")
def stack():
    with start_stack(script, kinds=NO_SANDBOX) as stack:
        yield stack


@pytest.fixture
def bridged(stack, monkeypatch):
    """Call it with a double and settings, to get the bridge's host."""
    with ExitStack() as started:

        def start(double, http="0", env=(), **settings):
            if not double.url:  # Else this is a further replica.
                started.enter_context(double.running())
            for name in [name for name in os.environ if name.startswith(f"{double.name.upper()}_")]:
                monkeypatch.delenv(name)
            for name, value in (double.env | dict(env)).items():
                monkeypatch.setenv(name, value)
            table = {"allow": double.members, "pace_secs": 0} | settings
            config = msgspec.convert({"bridges": {double.name: table}}, Config)

            @asynccontextmanager
            async def hosted():
                async with (
                    Client.connect(data=stack.data) as client,
                    serve(client, [double.name], config, http=http) as host,
                ):
                    yield host

            started.callback(lambda: double.violations == [] or pytest.fail(str(double.violations)))
            portal = started.enter_context(start_blocking_portal())
            host = started.enter_context(portal.wrap_async_context_manager(hosted()))
            double.bridge_url = host.url
            return host

        yield start
