"""Health within one process, whose event loop stays alive throughout."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from headrace import Client
from headrace.actors import Options, serve
from headrace.actors.recorder import recorder
from headrace.actors.recorder.file import RecordsFile
from headrace.actors.recorder.ingest import Ingest
from headrace.actors.scheduler.releases import Releases
from headrace.agent.folder import load_agent
from headrace.bus.driver import Driver
from headrace.bus.queues import Queue
from headrace.errors import SetupError
from headrace.store import room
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
        monkeypatch.setattr("headrace.bus.feed.STUCK_SECS", 0)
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


@asynccontextmanager
async def hosting(server, kind, data):
    async with (
        Client.connect(server.url) as client,
        serve(client.connection, Options(drain_secs=0, data=data), [kind]) as actors,
    ):
        assert not actors.troubles()
        yield client, actors


async def broken(*_):
    raise SetupError("Broken.")


async def test_health_fails_while_one_schedule_cannot_be_tended(server, make_agent, monkeypatch, tmp_path):
    settings = 'model = "openai/scripted"\n[[schedules]]\nname = "s"\ncron = "0 0 1 1 *"\nprompt = "Go."\n'
    async with hosting(server, "scheduler", tmp_path) as (client, actors):
        with monkeypatch.context() as patch:
            patch.setattr(Releases, "current", broken)
            await load_agent(make_agent({"headrace.toml": settings})).publish(client.deployment)
            assert list(await until(actors.troubles)) == ["scheduler"]
        await until(lambda: not actors.troubles())


async def test_a_recorder_on_standby_is_healthy_unless_it_cannot_take_over_or_keep_up(server, monkeypatch, tmp_path):
    monkeypatch.setattr(recorder, "_LOOK_SECS", 0.01)
    monkeypatch.setattr(recorder, "_LAG_SECS", 0.01)
    data, moved = tmp_path / "data", tmp_path / "moved"
    owner = RecordsFile(data, "headrace")
    assert owner.try_own()
    async with hosting(server, "recorder", data) as (_, actors):
        data.rename(moved)
        data.touch()
        assert list(await until(actors.troubles)) == ["recorder"]
        data.unlink()
        moved.rename(data)
        await until(lambda: not actors.troubles())
        with monkeypatch.context() as patch:
            patch.setattr(Ingest, "backlog", broken)
            await owner.close()
            assert "cannot catch up" in (await until(actors.troubles))["recorder"]
        await until(lambda: not actors.troubles())


async def test_health_fails_while_an_executors_disk_is_low(server, monkeypatch, tmp_path):
    async with hosting(server, "executor", tmp_path / "data") as (_, actors):
        with monkeypatch.context() as patch:
            patch.setattr(room, "_KEPT_SHARE", 2)
            patch.setattr(room, "_MAX_KEPT_DISK_BYTES", 1 << 62)
            assert list(actors.troubles()) == ["executor"]
        assert not actors.troubles()
