import os
import re
from collections import Counter

import pytest

from headrace.testing import ScriptedModel
from tests.support.hosting import TOOLS
from tests.support.processes import Cli, NatsServer

pytest_plugins = ["headrace.testing.fixtures"]


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path_factory):
    """No test finds the developer's keys, server or home folder."""
    for name in os.environ:
        if re.match(r"HEADRACE_(?!TEST_)|NATS_|OTEL_|OPENAI_|ANTHROPIC_|.*_API_KEY$", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HEADRACE_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture
def make_agent(tmp_path):
    """Write an agent's folder from a dict of paths and contents."""

    def make(files=(), name="helper"):
        folder = tmp_path / name
        for path, content in {"instructions.md": "Help.", **dict(files)}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder

    return make


@pytest.fixture
def agent(make_agent):
    """An agent with the Python tool `note`."""
    return make_agent({"tools/notes.py": TOOLS, "headrace.toml": "[limits]\nmax_steps = 500\n"})


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def cli(tmp_path, model):
    """Runs `headrace` commands, whose `openai/scripted` is `model`."""
    folder = tmp_path / "cwd"
    folder.mkdir()
    commands = Cli(folder)
    commands.env = dict(model.env)
    yield commands
    commands.stop()


@pytest.fixture
def make_server(tmp_path):
    servers = []

    def make(**settings):
        servers.append(NatsServer(tmp_path, **settings).start())
        return servers[-1]

    yield make
    for server in servers:
        server.kill()


@pytest.fixture
def server(make_server):
    return make_server()


def pytest_collection_modifyitems(items):
    """The files with the fewest tests have the longest ones, which must not be left for the end."""
    counts = Counter(item.path for item in items)
    items.sort(key=lambda item: counts[item.path])
