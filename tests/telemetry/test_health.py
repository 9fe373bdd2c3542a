"""Health within one process, whose event loop stays alive throughout."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from headrace import Client
from headrace.actors import Options, serve
from headrace.bus import driver
from headrace.bus.driver import Driver, Queue
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio


async def until(condition):
    async def holds():
        return condition()

    return await eventually(holds)


@asynccontextmanager
async def holding_one(server):
    """A driver that is full, with a message that it holds until `release` is set."""
    seen, release = [], asyncio.Event()

    async def handle(delivery):
        seen.append(delivery.stored.data)
        await release.wait()

    async with Client.connect(server.url) as client:
        bus, names = client.deployment.bus, client.deployment.names
        driving = Driver(bus, 2)
        await driving.consume([Queue(names.result_stream, "test~pool", names.results, handle, None, 1, brief=True)])
        await bus.publish(names.results, b"first")
        await driving.start()
        await until(lambda: seen)
        try:
            yield driving, bus, seen, release
        finally:
            await driving.drain(0)


async def test_a_full_queue_is_healthy_until_its_handler_is_stuck(server, monkeypatch):
    async with holding_one(server) as (driving, _, _, release):
        assert not driving.troubles()
        monkeypatch.setattr(driver, "STUCK_SECS", 0)
        assert "at one message" in driving.troubles()["test"]
        release.set()
        await until(lambda: not driving.troubles())


async def test_a_consumer_that_is_deleted_unnoticed_is_made_again(server):
    async with holding_one(server) as (_, bus, seen, release):
        await bus.api("CONSUMER.DELETE.HEADRACE_RESULTS.test~pool")
        await bus.publish("headrace.results", b"second")
        release.set()
        await until(lambda: b"second" in seen)


async def test_health_fails_when_the_loop_that_pulls_has_died(server):
    async with holding_one(server) as (driving, *_):
        driving._ticker.cancel()
        assert "has stopped" in (await until(driving.troubles))["queues"]


async def test_health_fails_while_the_server_is_away_and_recovers(server):
    async with (
        Client.connect(server.url) as client,
        serve(client.connection, Options(drain_secs=0), ["supervisor"]) as actors,
    ):
        assert not actors.troubles()
        server.kill()
        assert "nats" in await until(actors.troubles)
        await asyncio.to_thread(server.start)
        await until(lambda: not actors.troubles())
        assert (await client.run("Hello.")).reason == "unknown_agent"
