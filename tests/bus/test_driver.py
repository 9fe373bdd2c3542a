import asyncio
from contextlib import asynccontextmanager

import nats
import pytest

from headrace import Client
from headrace.actors import Options, serve
from headrace.bus.driver import Driver
from headrace.bus.feed import MAX_ATTEMPTS
from headrace.bus.queues import Queue
from headrace.errors import UnavailableError
from tests.support.hosting import hosted
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio


@asynccontextmanager
async def driving(server, handle, give_up=None, *, window=8, lease_secs=2):
    async with Client.connect(server.url) as client:
        names = client.deployment.names
        driver = Driver(client.deployment.bus, lease_secs)
        await driver.consume([Queue(names.result_stream, "test", names.results, handle, give_up, window)])
        await driver.start()
        try:
            yield lambda data: client.deployment.bus.publish(names.results, data)
        finally:
            await driver.drain(0)


async def test_a_handler_that_always_raises_is_given_up_on_and_holds_up_nothing(server):
    seen, given_up = [], asyncio.Queue()

    async def handle(delivery):
        seen.append(delivery.stored.data)
        if delivery.stored.data == b"poison":
            raise ValueError("always")

    async with driving(server, handle, lambda delivery, error: given_up.put(str(error))) as publish:
        await publish(b"poison")
        await publish(b"healthy")
        assert await given_up.get() == "always"
    assert seen == [b"poison", b"healthy"] + [b"poison"] * (MAX_ATTEMPTS - 1)


async def test_a_backlog_is_taken_a_window_at_a_time(server):
    held, most, done = set(), 0, asyncio.Queue()

    async def handle(delivery):
        nonlocal most
        held.add(delivery.stored.seq)
        most = max(most, len(held))
        await asyncio.sleep(0.002)
        held.remove(delivery.stored.seq)
        done.put_nowait(delivery.stored.seq)

    async with Client.connect(server.url) as client:
        for _ in range(200):
            await client.deployment.bus.publish(client.deployment.names.results, b"")
    async with driving(server, handle, window=5, lease_secs=30):
        assert sorted([await done.get() for _ in range(200)]) == list(range(1, 201))
    assert 5 <= most <= 10


async def test_a_changed_lease_is_applied_to_existing_consumers(server, model):
    for lease_secs in (2, 7):
        async with hosted(server.url, model, lease_secs=lease_secs) as client:
            config = (await client.connection.jetstream().consumer_info("HEADRACE_RUNS_0", "supervisor")).config
            assert (config.ack_wait, config.max_deliver, config.backoff) == (lease_secs, -1, None)


async def test_actors_work_after_idling_and_after_an_outage_of_many_reconnects(server, model, monkeypatch):
    model.script = ["Awake."]
    async with hosted(server.url, model) as client:
        expired = await client.connection.subscribe("$JS.API.CONSUMER.MSG.NEXT.HEADRACE_TASKS.intake")
        for _ in range(2):
            await expired.next_msg(30)
        assert (await client.run("After idling.", 30)).response == "Awake."

        client.connection.options["reconnect_time_wait"] = 0.001
        server.kill()

        async def past_the_default_of_60_tries():
            return sum(each.reconnects for each in client.connection.server_pool) > 100

        await eventually(past_the_default_of_60_tries)
        server.start()
        assert (await client.run("After the outage.", 30)).response == "Awake."


async def test_a_deleted_consumer_is_made_again(server, model):
    model.script = ["Fine."]
    async with hosted(server.url, model) as client:
        await client.connection.jetstream().delete_consumer("HEADRACE_TASKS", "intake")
        assert (await client.run("Hello.", 30)).response == "Fine."


async def test_actors_embedded_on_a_users_connection_leave_it_open_and_say_when_it_closes(server):
    connection = await nats.connect(server.url)
    async with serve(connection, Options(), ["supervisor"]):
        pass
    assert connection.is_connected
    async with serve(connection, Options(), ["supervisor"]) as actors:
        await connection.close()
        with pytest.raises(UnavailableError, match="closed"):
            await actors.watch()
