"""The call protocol, under the faults that a network and a server add."""

import asyncio
import re
import signal

import pytest

from headrace import Client
from headrace.actors import Options, serve
from headrace.agent.folder import load_agent
from headrace.messages.entries import CallTool, Replied, Returned, Started
from headrace.run.workers import UNKNOWN
from headrace.store.journal import Journal
from headrace.testing import call
from tests.support.hosting import hosted
from tests.support.relay import relay_to
from tests.support.waiting import eventually, lines

pytestmark = pytest.mark.asyncio

APPEND_ACK = re.compile(rb'MSG \S+ \d+ \d+\r\n\{"stream":"HEADRACE_RUNS_\d+", ?"seq":\d+\}\r\n')


def exists(path):
    async def check():
        return path.exists()

    return eventually(check)


@pytest.mark.parametrize("role", ["host", "supervisor", "model"])
async def test_losing_every_ack_repeats_nothing(server, model, agent, tmp_path, monkeypatch, role):
    monkeypatch.setattr("headrace.bus.requests.REQUEST_TIMEOUT_SECS", 0.3)
    model.script = [call("note", path=str(tmp_path / "notes")), "Done."]
    others = [kind for kind in ("supervisor", "model", "host") if kind != role]
    lost = []
    async with (
        relay_to(server.port) as relay,
        hosted(server.url, model, agent, others) as client,
        hosted(relay.url, model, agent, [role]),
    ):
        relay.to_client = lambda data: APPEND_ACK.sub(lambda ack: lost.append(ack) or b"", data)
        result = await client.run("Go.", 60)
        stored = [type(entry.body) for entry in (await client.show(result.run_id)).entries]
    assert lost
    assert (result.response, lines(tmp_path / "notes"), len(model.requests)) == ("Done.", ["x"], 2)
    assert [stored.count(kind) for kind in (CallTool, Started, Returned, Replied)] == [1, 1, 1, 2]


async def test_every_order_delivered_again_costs_nothing(server, model, agent, tmp_path):
    model.script = [call("note", path=str(tmp_path / "notes"))] * 3 + ["Done."]
    async with hosted(server.url, model, agent) as client:
        run = (await client.run("Go.")).run_id
    async with Client.connect(server.url) as client:
        names, jetstream = client.deployment.names, client.connection.jetstream()
        stream = names.run_stream(names.shard(run))
        for consumer in await jetstream.consumers_info(stream):
            await jetstream.delete_consumer(stream, consumer.name)

        async def all_acknowledged():
            consumers = [each for each in await jetstream.consumers_info(stream) if each.name != "timers"]
            return all(
                each.delivered.consumer_seq and not (each.num_pending or each.num_ack_pending) for each in consumers
            )

        async with hosted(server.url, model, agent):
            await eventually(all_acknowledged)
        assert (await jetstream.stream_info(names.result_stream)).state.messages == 1
    assert (lines(tmp_path / "notes"), len(model.requests)) == (["x"] * 3, 4)


async def test_a_worker_that_is_cut_off_stops_its_call_and_says_so(server, model, agent, tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.actors.calls._LOOK_SECS", 0.2)
    notes = tmp_path / "notes"
    model.script = [call("note", path=str(notes), until=str(tmp_path / "never")), "Done."]
    async with (
        relay_to(server.port) as relay,
        hosted(server.url, model, agent, ["supervisor", "model"]) as client,
        hosted(relay.url, model, agent, ["host"], cut_off_secs=0.5),
    ):
        ticket = await client.submit("Go.")
        await exists(notes)
        relay.cut()
        await exists(tmp_path / "notes.stopped")
        relay.open = True
        assert (await client.wait(ticket, 30)).state == "completed"
    assert (lines(notes), model.requests[-1].texts("tool")) == (["x"], [UNKNOWN])


async def test_a_call_that_missed_its_stop_message_finds_its_lane_closed(server, model, agent, tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.actors.calls._LOOK_SECS", 0.2)
    notes = tmp_path / "notes"
    model.script = [call("note", path=str(notes), until=str(tmp_path / "never"))]
    async with (
        relay_to(server.port) as relay,
        hosted(server.url, model, agent, ["supervisor", "model"]) as client,
        hosted(relay.url, model, agent, ["host"]),
    ):
        relay.to_client = lambda data: data.replace(b'"type":"stop"', b'"type":"lost"')
        run = await client.run_id(await client.submit("Go."))
        await exists(notes)
        await client.cancel(run)
        await exists(tmp_path / "notes.stopped")
        assert (await client.show(run)).state == "cancelled"


async def test_an_order_that_cannot_be_read_fails_its_run_and_no_other(server, model, agent, tmp_path):
    def script(request):
        return "Fine." if request.texts("user") == ["Small."] else call("note", path="unused", text="x" * 400_000)

    model.script = script
    async with hosted(server.url, model, agent, ["supervisor", "model"]) as client:
        run = await client.run_id(ticket := await client.submit("Large."))
        names, jetstream = client.deployment.names, client.connection.jetstream()
        await eventually(lambda: client.deployment.journal.tail(run, "order.host.>"))
        order = await jetstream.get_last_msg(names.run_stream(names.shard(run)), names.entry(run, "order.host.>"))
        await (await jetstream.object_store("HEADRACE_BODIES")).delete(re.search(rb"\w{64}", order.data)[0].decode())

        async with hosted(server.url, model, agent, ["host"]):
            result = await client.wait(ticket, 60)
            assert result.state == "failed"
            assert "no object" in result.error
            assert (await client.run("Small.")).state == "completed"


async def test_a_server_that_answers_from_the_past_loses_no_call(server, model, agent, tmp_path, monkeypatch):
    """As one does that has just lost the lead: it refuses a write, and then shows a lane without its latest entries."""
    notes, refused, append = tmp_path / "notes", set(), Journal.append
    model.script = [call("note", path=str(notes))] * 2 + ["Done."]

    async def refusing(journal, run, lane, body, **fields):
        if isinstance(body, Started | Returned | Replied) and (key := (type(body), body.call)) not in refused:
            refused.add(key)
            return None
        return await append(journal, run, lane, body, **fields)

    async def nothing(*_):
        return None

    async def none_yet(*_):
        return 0

    async with (
        hosted(server.url, model, agent, ["supervisor"]) as client,
        Client.connect(server.url) as other,
        serve(other.connection, Options(agent=load_agent(agent, model=model.endpoint)), ["model", "host"]) as workers,
    ):
        monkeypatch.setattr(Journal, "append", refusing)
        monkeypatch.setattr(workers.deployment.journal, "last", nothing)
        monkeypatch.setattr(workers.deployment.journal, "tail", none_yet)
        assert (await client.run("Go.", 30)).response == "Done."
    assert (lines(notes), len(model.requests), len(refused)) == (["x", "x"], 3, 7)


async def restart(server):
    server.kill()
    await asyncio.sleep(2.5)  # The outage itself.
    server.start()


async def election(server):
    """The connections stay, and nothing answers on them."""
    server.process.send_signal(signal.SIGSTOP)
    await asyncio.sleep(3.4)  # The outage itself.
    server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("outage", [restart, election])
async def test_an_outage_longer_than_the_lease_takes_no_call_from_a_live_worker(server, model, agent, tmp_path, outage):
    notes, go = tmp_path / "notes", tmp_path / "go"
    model.script = [call("note", path=str(notes), until=str(go)), "Done."]

    async def all_running():
        return len(lines(notes)) == 10

    async with hosted(server.url, model, agent) as client, hosted(server.url, model, agent):
        tickets = [await client.submit("Go.") for _ in range(10)]
        await eventually(all_running)
        await outage(server)
        model.script = lambda request: "Done."
        await client.run("This ends only once orders flow again.", 30)
        go.touch()
        for ticket in tickets:
            await client.wait(ticket, 30)
    assert [text for request in model.requests for text in request.texts("tool")] == ["oo"] * 10
