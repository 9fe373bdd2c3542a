import asyncio
import threading
from contextlib import AsyncExitStack

import pytest

from headrace import Client, Task, subjects
from headrace.actors.intake import admit
from headrace.agent.folder import load_agent
from headrace.errors import DamagedError
from headrace.messages.entries import Closed, Replied, Returned
from headrace.run import workers
from headrace.run.files import UNDONE
from headrace.testing import call
from tests.support.hosting import NO_SANDBOX, hosted
from tests.support.waiting import bodies, eventually, lines, wait_for


def stepping(notes, **arguments):
    """Calls `note` as often as the task's text says."""

    def script(request):
        text = request.texts("user")[0]
        steps = int(text.split()[-1])
        return (
            call("note", path=str(notes), text=f"{text} {request.step}", **arguments) if request.step < steps else "."
        )

    return script


@pytest.mark.asyncio
async def test_storage_grows_in_line_with_the_run_and_no_message_carries_the_history(server, model, agent, tmp_path):
    model.script = stepping(tmp_path / "notes", result_bytes=2000)
    async with hosted(server.url, model, agent) as client:
        sizes = []
        everything = await client.connection.subscribe("headrace.>")
        for steps in (200, 400):
            view = await client.show((await client.run(f"steps {steps}")).run_id)
            assert (view.state, view.steps) == ("completed", steps + 1)
            sizes.append(sum(entry.size_bytes for entry in view.entries))
            model.requests.clear()
        largest = max([len((await everything.next_msg()).data) for _ in range(everything.pending_msgs)])
    assert 1.9 < sizes[1] / sizes[0] < 2.1
    assert largest < 2500


@pytest.mark.asyncio
async def test_a_warm_run_reads_nothing_from_its_journal(server, model, agent, tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.actors.runs.FRESH_SECS", 60)
    model.script = stepping(tmp_path / "notes")
    async with hosted(server.url, model, agent, lease_secs=60) as client:
        gets = await client.connection.subscribe("$JS.API.STREAM.MSG.GET.*")
        results = await client.connection.subscribe("headrace.results")
        await client.submit("steps 20")
        await results.next_msg(30)
        asked = [(await gets.next_msg()).subject for _ in range(gets.pending_msgs)]
    assert asked
    assert sum("RUNS" in subject for subject in asked) == 1  # At a lane's first claim: was the run pruned?


@pytest.mark.asyncio
async def test_racing_supervisors_and_workers_do_each_thing_once(server, model, agent, tmp_path):
    model.script = stepping(tmp_path / "notes")
    async with AsyncExitStack() as stack:
        for _ in range(3):
            client = await stack.enter_async_context(hosted(server.url, model, agent, lease_secs=30))
        results = await asyncio.gather(*(client.run(f"run{n} 8", 60) for n in range(20)))
    assert {result.state for result in results} == {"completed"}
    assert sorted(lines(tmp_path / "notes")) == sorted(f"run{n} 8 {step}" for n in range(20) for step in range(8))
    assert len(model.requests) == 20 * 9


@pytest.mark.parametrize("busy", ["model", "tool"])
def test_two_messages_in_quick_succession_are_both_kept_in_order(headrace_stack, agent, tmp_path, busy):
    go, notes = tmp_path / "go", tmp_path / "notes"

    async def script(request):
        if request.step == 0 and busy == "tool":
            return call("note", path=str(notes), until=str(go))
        notes.touch()
        while not go.exists():
            await asyncio.sleep(0.01)
        return f"Answer to {request.texts('user')[-1]}"

    client = (stack := headrace_stack(script, agent, kinds=NO_SANDBOX)).client
    tickets = [client.submit("one", address="chat")]
    wait_for(notes.exists)
    tickets += [client.submit(text, address="chat") for text in ("two", "three")]
    assert len({client.run_id(ticket) for ticket in tickets}) == 1
    go.touch()
    assert [client.wait(t, 30).response for t in tickets] == ["Answer to one", "Answer to two", "Answer to three"]
    assert stack.model.requests[-1].texts("user") == ["one", "two", "three"]


def test_cancel_stops_a_command_and_the_conversation_goes_on(headrace_stack):
    both = call("bash", command="touch began; sleep 60") + call("bash", command="touch never")
    client = (stack := headrace_stack([both, "Hello."])).client
    ticket = client.submit("Sleep.")
    run = client.run_id(ticket)
    wait_for((stack.workspace(run) / "began").exists)
    assert client.cancel(run) == ticket.task_id
    assert client.wait(ticket, 30).state == "cancelled"
    assert client.cancel(run) is None

    assert client.run("hi", 30, run_id=run).response == "Hello."
    assert stack.model.requests[-1].texts("tool") == [workers.INTERRUPTED, f"{workers.NOT_RUN}\n\n{UNDONE}"]
    assert not (stack.workspace(run) / "never").exists()
    assert not bodies(client, run, Returned)


def test_cancel_drops_a_model_call_and_its_late_reply(headrace_stack):
    dropped = threading.Event()

    async def script(request):
        if request.texts("user") == ["Think."]:
            try:
                await asyncio.Future()
            finally:
                dropped.set()
        return "Hello."

    client = (stack := headrace_stack(script, kinds=NO_SANDBOX)).client
    run = client.run_id(ticket := client.submit("Think."))
    wait_for(lambda: stack.model.requests)
    client.cancel(run)
    assert client.wait(ticket, 30).state == "cancelled"
    assert dropped.wait(30)
    assert client.run("hi", 30, run_id=run).response == "Hello."
    assert (bodies(client, run, Closed), len(bodies(client, run, Replied))) == ([Closed("1")], 1)


@pytest.mark.asyncio
async def test_a_gap_in_a_journal_fails_that_run_and_no_other(server, model, agent, tmp_path):
    model.script = stepping(tmp_path / "notes")
    async with hosted(server.url, model, agent) as client:
        run = (await client.run("steps 3")).run_id
        names = client.deployment.names
        lost = next(entry for entry in (await client.show(run)).entries if isinstance(entry.body, Returned))
        await client.connection.jetstream().delete_msg(names.run_stream(names.shard(run)), lost.seq)
    asked = len(model.requests)

    async with hosted(server.url, model, agent) as client:
        result = await client.run("Go on.", 60, run_id=run)
        assert (result.state, result.reason, len(model.requests)) == ("failed", "journal_damaged", asked)
        assert "gap" in result.error
        with pytest.raises(DamagedError, match="gap"):
            await client.show(run)
        assert (await client.run("steps 1")).state == "completed"


@pytest.mark.asyncio
async def test_an_entry_of_a_newer_format_is_left_for_a_newer_actor(server, model, caplog):
    model.script = ["Fine."]
    async with hosted(server.url, model) as client:
        names, jetstream, run = client.deployment.names, client.connection.jetstream(), "f" * 20
        await jetstream.publish(names.entry(run, subjects.INBOX_LANE), b'{"v": 99, "body": {"type": "novel"}}')

        async def left():
            return "to a newer actor" in caplog.text

        await eventually(left)
        assert (await client.run("Hello.")).state == "completed"
    async with Client.connect(server.url) as client:
        waiting = await client.connection.jetstream().consumer_info(names.run_stream(names.shard(run)), "supervisor")
        assert waiting.num_ack_pending >= 1
        assert await client.deployment.journal.tail(run, "order.>") == 0


def test_tasks_go_to_their_agent_and_a_run_keeps_its_own(cli, model, make_agent, server):
    model.script = lambda request: request.texts("system")[0].split()[0]
    where = ("--nats", server.url)
    for name in ("red", "blue"):
        cli("publish", *where, "--agent", make_agent({"instructions.md": name}, name), "--model", "openai/scripted")
    cli.serve("actor", "supervisor", "model", *where)

    def submit(*options, status=0):
        return cli.json("submit", "Who?", "--wait", *where, *options, status=status)

    assert "one of: blue, red" in submit(status=3)["error"]
    red = submit("--to", "red", "--address", "same")
    assert (red["response"], submit("--to", "blue", "--address", "same")["response"]) == ("red", "blue")
    assert submit("--run", red["run_id"])["response"] == "red"
    assert "belongs to the agent red" in submit("--run", red["run_id"], "--to", "blue", status=1)["error"]


@pytest.mark.asyncio
async def test_a_damaged_run_has_its_call_stopped_and_spoils_no_list_or_feed(server, model, agent, tmp_path):
    model.script = stepping(tmp_path / "notes", until=str(tmp_path / "never"))

    async def exists(name):
        return (tmp_path / name).exists()

    async with hosted(server.url, model, agent) as client:
        healthy = await client.run("steps 0")
        run = await client.run_id(ticket := await client.submit("steps 1"))
        await eventually(lambda: exists("notes"))
        await client.deployment.bus.publish(client.deployment.names.entry(run, subjects.CONTROL_LANE), b"rubbish")
        assert (await client.wait(ticket, 30)).reason == "journal_damaged"
        await eventually(lambda: exists("notes.stopped"))
        assert healthy.run_id in [summary.run_id for summary in await client.runs()]
        assert {event.run_id async for event in client.activity(follow=False)} == {run, healthy.run_id}


@pytest.mark.asyncio
async def test_a_backlog_of_large_tasks_does_not_cost_the_connection(server, model):
    model.script = lambda request: model.requests.clear() or "Read."
    async with Client.connect(server.url) as client:
        for number in range(120):
            task = b'{"task_id": "%d", "text": "%d%s"}' % (number, number, b"x" * 900_000)
            await client.deployment.bus.publish(client.deployment.names.tasks, task)
    async with hosted(server.url, model) as client:
        assert {(await client.wait(str(number), 90)).state for number in range(120)} == {"completed"}
        assert client.deployment.bus.reconnects == 0


@pytest.mark.asyncio
async def test_a_run_that_was_cancelled_while_no_supervisor_was_up_calls_no_model(server, model):
    agent = load_agent(model=model.endpoint)
    async with hosted(server.url, model, kinds=["model"]) as client:
        await admit(client.deployment, Task("t", "Never."), "a" * 20, agent.revision.plan(agent.revision.id))
        await client.cancel("a" * 20)
        async with hosted(server.url, model, kinds=["supervisor"]):
            assert (await client.wait("t", 30)).state == "cancelled"
        assert not await client.deployment.journal.tail("a" * 20, "order.model.>")
