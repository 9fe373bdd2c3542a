import pytest_asyncio

from headrace import Client
from tests.support.records import Writer, recording


@pytest_asyncio.fixture
async def deployment(server):
    async with Client.connect(server.url) as client:
        yield client.deployment


@pytest_asyncio.fixture
async def records(deployment, tmp_path):
    async with recording(deployment, tmp_path / "first") as opened:
        yield opened


@pytest_asyncio.fixture
async def write(deployment):
    return Writer(deployment).write
