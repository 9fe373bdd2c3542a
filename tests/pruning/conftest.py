from secrets import token_hex

import pytest

from tests.support.processes import NatsServer


@pytest.fixture(scope="package")
def shared_server(tmp_path_factory):
    server = NatsServer(tmp_path_factory.mktemp("pruning")).start()
    yield server
    server.kill()


@pytest.fixture
def url(shared_server, monkeypatch):
    """Each test has a root of its own there."""
    monkeypatch.setenv("HEADRACE_ROOT", f"r{token_hex(4)}")
    return shared_server.url
