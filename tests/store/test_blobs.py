import asyncio
import random
import re

import pytest

from headrace import Client, ids
from headrace.errors import DamagedError
from tests.support.relay import relay_to

pytestmark = pytest.mark.asyncio

CONTENT = random.Random(1).randbytes(400_000)
ACK = re.compile(rb'MSG \S+ \d+ \d+\r\n\{"stream":"OBJ_\w+", ?"seq":\d+\}\r\n')


async def stored_bytes(client):
    return (await client.connection.jetstream().stream_info("OBJ_HEADRACE_BODIES")).state.bytes


async def test_an_object_is_whole_and_stored_once_though_every_ack_is_lost(server, monkeypatch):
    monkeypatch.setattr("headrace.bus.requests.REQUEST_TIMEOUT_SECS", 0.3)
    lost = []
    async with relay_to(server.port) as relay, Client.connect(relay.url) as client:
        relay.to_client = lambda data: ACK.sub(lambda ack: lost.append(ack) or b"", data)
        name = await client.deployment.blobs.put("BODIES", CONTENT)
        assert await client.deployment.blobs.get("BODIES", name) == CONTENT
        assert await stored_bytes(client) < 1.01 * len(CONTENT)
    assert len(lost) == 5


async def test_writers_of_the_same_content_leave_one_copy(server):
    async with Client.connect(server.url) as client:
        (name,) = set(await asyncio.gather(*(client.deployment.blobs.put("BODIES", CONTENT) for _ in range(5))))
        assert await client.deployment.blobs.get("BODIES", name) == CONTENT
        assert await stored_bytes(client) < 1.01 * len(CONTENT)


async def test_another_clients_object_is_read_and_a_missing_chunk_is_damage(server):
    async with Client.connect(server.url) as client:
        blobs, jetstream, name = client.deployment.blobs, client.connection.jetstream(), ids.digest(CONTENT)
        await (await jetstream.create_object_store("HEADRACE_BODIES")).put(name, CONTENT)
        assert await blobs.get("BODIES", name) == CONTENT
        await jetstream.delete_msg("OBJ_HEADRACE_BODIES", 2)
        with pytest.raises(DamagedError, match="no object"):
            await blobs.get("BODIES", name)
