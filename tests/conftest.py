import os
import re

import pytest

pytest_plugins = ["headrace.testing.fixtures"]


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path_factory):
    """No test finds the developer's keys, server or home folder."""
    for name in os.environ:
        if re.match(r"HEADRACE_(?!TEST_)|NATS_|OPENAI_|ANTHROPIC_|.*_API_KEY$", name):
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
