import pytest

from tests.support.mcp import Remote


@pytest.fixture
def remote():
    with Remote() as server:
        yield server
