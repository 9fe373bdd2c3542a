"""What a prune removes and what it leaves, with real actors."""

import asyncio
import random
from itertools import count as numbers

import pytest

from headrace import Client, PrunedError, ids, subjects
from headrace.actors.runs import Runs
from headrace.actors.supervisor import Supervisor
from headrace.bus import reader
from headrace.bus.queues import Delivery
from headrace.errors import DamagedError, UsageError
from headrace.messages.entries import CallTool, Woke
from headrace.messages.wire import File
from headrace.store import streams
from headrace.store.journal import Journal
from headrace.testing import call
from tests.support.hosting import NO_SANDBOX
from tests.support.pruning import count, hosted, lanes, prune_all, stored_objects
from tests.support.records import recording
from tests.support.waiting import eventually, lines

pytestmark = pytest.mark.asyncio

LEFT = [subjects.INBOX_LANE, subjects.FATE_LANE]
WITH_SANDBOX = (*NO_SANDBOX, "executor")
FAMILY = {"agents/reader/instructions.md": "Read.", "context/seed.txt": "seed"}


def by_word(**scripts):
    def script(request):
        replies = next((each for word, each in scripts.items() if word in request.texts("user")[0]), ["Done."])
        return replies[min(request.step, len(replies) - 1)]

    return script


def ids_of(report):
    return {run.run_id for run in report.runs}


async def test_a_run_goes_with_its_child_results_and_objects_and_a_fork_keeps_its_own(url, model, make_agent, tmp_path):
    write = call("bash", command="head -c 300000 /dev/urandom > big; echo kept > note")
    model.script = by_word(
        Forked=[write, call("bash", command="echo more >> note"), "Done."],
        Parent=[write, call("reader", task="Child"), "long " * 200_000],
    )
    agent = make_agent(FAMILY | {"headrace.toml": '[verification]\ntest = ["true"]\n'})
    async with hosted(url, model, agent, WITH_SANDBOX, data=tmp_path / "data") as client:
        deployment = client.deployment
        published, _ = await stored_objects(deployment)
        attached = File("a.txt", "text/plain", b"attached " * 4000)
        origin = await client.run("Forked", 30, files=[attached])
        parent = await client.run("Parent " + "word " * 60_000, 30)
        (child,) = (await client.show(parent.run_id)).children
        fork, big = await client.fork(origin.run_id), await client.read_file(origin.run_id, "big")
        await client.retire(fork2 := await client.fork(origin.run_id, 1))
        before = await stored_objects(deployment)

        planned = await prune_all(client, states="Retired", dry_run=True)
        assert (ids_of(planned), await stored_objects(deployment)) == ({fork2}, before)
        assert ids_of(await prune_all(client, agents="another")) == set() == ids_of(await client.prune(3600))

        model.script = by_word(Forked=[call("ask_human", question="Go on?")])
        assert (await client.run("Wait.", 30, run_id=fork)).state == "waiting"
        planned, done = await prune_all(client, dry_run=True), await prune_all(client)
        assert ids_of(planned) == ids_of(done) == {origin.run_id, parent.run_id, child, fork2}
        assert (planned.objects, planned.results) == (done.objects, done.results) != (0, 0)
        assert [await lanes(deployment, run) for run in ids_of(done)] == [LEFT] * 4
        assert [run.run_id for run in await client.runs(1)] == [fork]
        assert await client.read_file(fork, "big") == big
        assert await client.read_file(fork, "note") == b"kept\nmore\n"
        assert await deployment.blobs.get(subjects.BODIES, ids.digest(attached.data))

        await client.cancel(fork)
        await eventually(lambda: prunes(client, fork))
        assert await stored_objects(deployment) == (published, len(published))
        assert await count(deployment, deployment.names.result_stream) == 0

        async def tidied():
            return not any((tmp_path / "data").glob("[wpm]*/*"))

        await eventually(tidied)
        model.script = [call("read_file", path="seed.txt"), "Done."]
        await client.run("Again.", 30)
        assert "seed" in model.requests[-1].texts("tool")[0]


async def prunes(client, run):
    return run in ids_of(await prune_all(client))


async def test_a_pruned_task_starts_nothing_and_whoever_asks_is_told(url, model, agent, tmp_path):
    model.script = by_word()
    async with hosted(url, model, agent) as client, recording(client.deployment, tmp_path) as records:
        old = await client.run("Old.", 30, task_id="t1", address="desk")
        refused = await client.run("Old.", 30, task_id="t2", agent="nobody")
        assert len(await records.rows("SELECT run_id FROM runs")) == 2
        assert ids_of(await prune_all(client)) == {old.run_id, refused.run_id}
        assert await records.rows("SELECT run_id FROM runs") == []

        asking = [client.wait("t1", 30), client.result("t1"), client.run("Old.", 30, task_id="t1", address="desk")]
        for question in (*asking, client.show(old.run_id), client.cancel(old.run_id), client.files(old.run_id)):
            with pytest.raises(PrunedError, match=f"Run {old.run_id} was pruned"):
                await question
        with pytest.raises(UsageError, match="was pruned"):
            await client.fork(old.run_id)
        assert (await client.run("More.", 30, run_id=old.run_id)).reason == "run_pruned"
        assert len(model.requests) == 1

        new = await client.run("New.", 30, address="desk")
        assert (new.state, model.requests[-1].texts("user")) == ("completed", ["New."])
        assert (await client.run("Next.", 30, address="desk")).run_id == new.run_id != old.run_id
        assert (await client.run("Mended.", 30, task_id="t2")).state == "completed"


@pytest.mark.parametrize("first", ["task", "seal"])
async def test_of_a_task_and_a_prune_at_one_run_only_one_wins(url, model, agent, monkeypatch, first):
    model.script = by_word()
    async with hosted(url, model, agent) as client:
        old = await client.run("Old.", 30, address="desk")
        await prune_all(client, dry_run=True)
        bus, push, raced = client.deployment.bus, Journal.push, []
        append = bus.append

        async def task_before_seal(subject, data, after):
            if b'"pruned"' in data:
                raced.append(await client.run("New.", 30, address="desk"))
            return await append(subject, data, after)

        async def seal_before_task(journal, run, *rest, **options):
            if run == old.run_id:  # Its marker names this run by now.
                assert ids_of(await client.prune(0)) == {run}
            await push(journal, run, *rest, **options)

        if first == "task":
            monkeypatch.setattr(bus, "append", task_before_seal)
            assert (await client.prune(0)).runs == []
            assert (await client.result(old.task_id), raced[0].run_id) == (old, old.run_id)
        else:
            monkeypatch.setattr(Journal, "push", seal_before_task)
            new = await client.run("New.", 30, address="desk")
            assert (new.state, await lanes(client.deployment, old.run_id)) == ("completed", LEFT)
            assert await client.run_id(new.task_id) == new.run_id != old.run_id
        assert len(model.requests) == 2


@pytest.mark.parametrize("seed", range(2))
async def test_no_task_is_lost_or_done_twice_beside_two_prunes(url, model, agent, seed):
    model.script, chance = by_word(), random.Random(seed)
    async with hosted(url, model, agent) as client, Client.connect(url) as other:
        results = asyncio.Queue()
        await client.connection.subscribe(client.deployment.names.results, cb=results.put)
        gone = set()

        async def prune():
            while True:
                gone.update(ids_of(await other.prune(0)))

        pruning = [asyncio.create_task(prune()) for _ in range(2)]
        for number in numbers():
            await client.submit(f"Task {number}", task_id=str(number), address=f"desk {chance.randrange(8)}")
            while b'"task_id":"%d"' % number not in (result := (await asyncio.wait_for(results.get(), 30)).data):
                pass
            assert b'"state":"completed"' in result
            assert not any(task.done() and task.result() for task in pruning)
            if number >= 30 and len(gone) >= 3:
                break
            await asyncio.wait(pruning, timeout=chance.random() / 10)
        for task in pruning:
            task.cancel()
        assert [request.texts("user")[-1] for request in model.requests] == [f"Task {n}" for n in range(number + 1)]


async def test_a_prune_that_dies_after_any_write_is_finished_by_the_next(url, model, make_agent, monkeypatch):
    model.script = by_word(Parent=[call("reader", task="Child"), "long " * 60_000])
    async with hosted(url, model, make_agent({"agents/reader/instructions.md": "Read."})) as client:
        parent = await client.run("Parent", 30)
        whole = await client.show(parent.run_id)
        await prune_all(client, dry_run=True)
        deaths = 0
        while True:
            async with Client.connect(url) as pruner:
                died = await prune_until_its_first_write(pruner)
            if not died:
                break
            deaths += 1
            with pytest.raises(PrunedError):
                await client.show(parent.run_id)
        assert deaths >= 9
        assert [await lanes(client.deployment, run) for run in (parent.run_id, *whole.children)] == [LEFT] * 2
        assert await stored_objects(client.deployment) == (set(), 0)
        assert await count(client.deployment, client.deployment.names.result_stream) == 0


async def prune_until_its_first_write(client):
    bus, died = client.deployment.bus, asyncio.get_running_loop().create_future()
    exchange, written = bus._exchange, []

    async def last_words(subject, data, headers):
        if written:
            await asyncio.Future()
        if not subject.startswith("$JS.") or ".PURGE." in subject or ".MSG.DELETE." in subject:
            written.append(subject)
            died.set_result(await exchange(subject, data, headers))
            await asyncio.Future()
        return await exchange(subject, data, headers)

    bus._exchange = last_words
    pruning = asyncio.create_task(client.prune(0, grace_secs=0))
    await asyncio.wait([pruning, died], return_when=asyncio.FIRST_COMPLETED)
    pruning.cancel()
    return died.done() or not pruning.result()


async def test_actors_that_wake_late_bring_nothing_back(url, model, agent, tmp_path, monkeypatch):
    notes = tmp_path / "notes"
    model.script = [call("note", path=str(notes)), "Done."]
    async with hosted(url, model, agent) as client:
        deployment, names = client.deployment, client.deployment.names
        run = (await client.run("Go.", 30)).run_id
        stored = [
            each async for each in reader.read(deployment.bus, names.run_stream(names.shard(run)), names.entry(run))
        ]
        order = next(entry for entry in (await client.show(run)).entries if isinstance(entry.body, CallTool))
        facts = [each for each in stored if ".fact." in each.subject]
        late, streak = Supervisor(deployment, Runs(deployment)), object()
        await late._handle(run, Delivery(facts[0], True, streak))
        await prune_all(client)

        monkeypatch.setattr("headrace.actors.supervisor._LATE_SECS", 0)
        for each in facts:
            await late.handle(Delivery(each, False, streak))
            await Supervisor(deployment, Runs(deployment)).handle(Delivery(each, False, streak))
        await late.give_up(Delivery(facts[0], False, streak), DamagedError("A gap."))
        assert await lanes(deployment, run) == LEFT

        await deployment.journal.push(run, subjects.CLOCK_LANE, Woke("late"))
        await deployment.journal.append(run, order.lane, order.body, prev=0)

        async def dealt_with():
            consumers = await deployment.bus.api(f"CONSUMER.LIST.{names.run_stream(names.shard(run))}")
            durable = [each for each in consumers["consumers"] if each["config"].get("durable_name")]
            return not any(each["num_pending"] or each["num_ack_pending"] for each in durable)

        await eventually(dealt_with)
        await prune_all(client)
        assert (lines(notes), len(model.requests), await lanes(deployment, run)) == (["x"], 2, LEFT)
        assert await count(deployment, names.result_stream) == 0


async def test_what_a_consumer_or_a_bridge_has_yet_to_handle_stays(url, model, agent, monkeypatch):
    model.script = by_word()
    async with hosted(url, model, agent) as client:
        bus, names = client.deployment.bus, client.deployment.names
        reading = await client.connection.jetstream().pull_subscribe(names.results, "mine")
        await client.connection.jetstream().pull_subscribe(names.results, "bridge~down")
        run, unsent = [(await client.run("Go.", 30)).run_id for _ in range(2)]
        await client.run("Go.", 30, reply_to="down:channel")
        await bus.create_stream(streams.bridge(names, "slack"))
        reply, asked = b'{"result":{"run_id":"%b"}}' % run.encode(), b'{"run":"%b"}' % run.encode()
        going = {"in.t.old": b"{}", "out.l.result.sent": reply, "asked.k": asked, f"failed.{run}.k": b"{}"}
        going |= {f"origin.{run}": b"{}", f"pushed.{run}": b"{}"}
        staying = {"out.l.post.k": b"{}", "memo.k": b"{}", "thread.t": asked, "asked.other": b'{"run":"other"}'}
        positions = dict.fromkeys(("at.in.t", "at.out.l"), b'{"done":%d}' % (len(going) + len(staying)))
        staying |= positions | {"in.t.new": b"{}", "out.l.result.unsent": reply.replace(run.encode(), unsent.encode())}
        for key, record in (going | staying).items():
            await bus.publish(names.bridge("slack", key), record)

        report = await prune_all(client)
        assert (ids_of(report), report.results, report.unread_results, report.bridge_records) == ({run}, 0, 1, 5)
        await client.connection.jetstream().delete_consumer(names.result_stream, "bridge~down")
        await (await reading.fetch(1))[0].ack_sync()
        monkeypatch.setattr("headrace.pruning.records.REDELIVERY_SECS", 0)

        async def result_goes():
            return (await prune_all(client)).results

        await eventually(result_goes)
        left = await bus.subject_counts(names.bridge_stream("slack"), names.bridge("slack", ">"))
        assert set(left) == {names.bridge("slack", key) for key in staying}


async def test_a_server_that_takes_not_one_more_byte_is_pruned(make_server, model, agent):
    account = {"jetstream": {"max_file": 1 << 20}, "users": [{"user": "u", "password": "p"}]}
    url = make_server(accounts={"SMALL": account}).url.replace("//", "//u:p@")
    model.script = lambda _: "word " * 2000
    async with hosted(url, model, agent) as client:
        runs = {(await client.run("Go.", 30)).run_id for _ in range(10)}
        await prune_all(client, dry_run=True)
        jetstream = client.connection.jetstream()
        await jetstream.add_stream(name="OTHER", subjects=["other"])
        while (room := (1 << 20) - (await jetstream.account_info()).storage) > 100:
            await jetstream.publish("other", bytes(min(room - 90, 1 << 18)))
        client.deployment.bus.patience_secs = 1
        report = await client.prune(0)
        assert (ids_of(report), report.results) == (runs, 10)
        assert (await jetstream.account_info()).storage < (1 << 20) - 300_000
