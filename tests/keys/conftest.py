import pytest

from tests.support.keys import KeyedServer


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with KeyedServer(tmp_path_factory.mktemp("keyed"), "executor-gpu", "bridge-slack", "bridge-github") as server:
        server.provision(["gpu"], ["slack", "github"])
        yield server
