import asyncio

import pytest
import pytest_asyncio

from headrace import Client
from headrace.store.memories import StoredMemory

pytestmark = pytest.mark.asyncio


@pytest_asyncio.fixture
async def deployment(server):
    async with Client.connect(server.url) as client:
        yield client.deployment


async def stored(deployment):
    return (await deployment.bus.api(f"STREAM.INFO.{deployment.names.memory_stream}"))["state"]["messages"]


async def test_matches_come_first_then_the_recent_and_only_the_owners(deployment, server):
    memory = StoredMemory(deployment)
    assert await memory.recall("ada", "tea", 3) == []
    assert deployment.names.memory_stream not in (await deployment.bus.api("STREAM.NAMES"))["streams"]
    await asyncio.gather(*(StoredMemory(deployment).remember(owner, "Hates tea.") for owner in ("*", ">", "ada.x")))
    for text in ("Likes green tea.", "Owns a tandem.", "Plays chess.", "Lives in Oslo.", "plays  CHESS."):
        await memory.remember("ada", text)
    assert await stored(deployment) == 7

    server.kill()
    server.start()
    for each in (memory, StoredMemory(deployment)):
        assert await each.recall("ada", "Which tea?", 3) == ["Likes green tea.", "plays  CHESS.", "Lives in Oslo."]
        assert await each.recall("*", "", 9) == ["Hates tea."]


async def test_what_one_process_forgets_is_gone_from_the_stream_and_from_the_others(deployment):
    one, other = StoredMemory(deployment), StoredMemory(deployment)
    for owner, text in (("bo", "Rows."), ("ada", "Swims."), ("ada", "Runs."), ("ada", "Skis.")):
        await one.remember(owner, text)
    assert await other.recall("ada", "", 9) == ["Skis.", "Runs.", "Swims."]
    assert [await one.forget("ada", text) for text in ("runs.", "Runs.", "Rows.")] == [True, False, False]
    assert await other.recall("ada", "Runs.", 9) == ["Skis.", "Swims."]
    assert await stored(deployment) == 4

    await one.forget_all("ada")
    await one.remember("ada", "Walks.")
    assert await stored(deployment) == 3
    assert [await other.recall(owner, "", 9) for owner in ("ada", "bo")] == [["Walks."], ["Rows."]]

    await deployment.bus.api(f"STREAM.PURGE.{deployment.names.memory_stream}")
    assert await other.recall("bo", "", 9) == []
    await deployment.bus.api(f"STREAM.DELETE.{deployment.names.memory_stream}")
    await one.remember("ada", "Flies.")
    assert await other.recall("ada", "", 9) == ["Flies."]


async def test_the_oldest_memories_make_room(deployment):
    one, behind = StoredMemory(deployment, capacity=3), StoredMemory(deployment, capacity=3)
    await one.remember("bo", "Kept.")
    await one.remember("ada", "Secret.")
    assert await behind.recall("ada", "", 9) == ["Secret."]
    await one.forget("ada", "Secret.")
    for number in range(5):
        await one.remember("ada", f"Fact {number}.")
    assert await stored(deployment) == 4
    assert await behind.recall("ada", "Secret", 9) == ["Fact 4.", "Fact 3.", "Fact 2."]


async def test_a_later_recall_reads_only_what_is_new(deployment):
    writer, memory = StoredMemory(deployment), StoredMemory(deployment)
    for number in range(200):
        await writer.remember("ada", f"Order {number} was late.")
    assert await memory.recall("ada", "order 17", 1) == ["Order 17 was late."]
    await writer.remember("ada", "Order 900 was lost.")
    before = deployment.bus.connection.stats["in_msgs"]
    assert await memory.recall("ada", "order 900", 1) == ["Order 900 was lost."]
    assert deployment.bus.connection.stats["in_msgs"] - before < 10
