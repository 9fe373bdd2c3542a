"""Disks and quotas that fill up, and get room again."""

import asyncio
import re
import threading

import pytest

from headrace import BlockingClient, Client
from headrace.messages.entries import CallTool, Unknown
from headrace.testing import call
from tests.support import processes
from tests.support.disk import small_disk
from tests.support.hosting import hosted
from tests.support.waiting import bodies, eventually, lines, wait_for

MODEL = ("--model", "openai/scripted")
MIB = 1 << 20
LONG = "word " * 10_000
"""More than fits in what is left of a file's last block."""


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """Commands of the `cli` fixture see it."""
    with small_disk(tmp_path / "disk", 64 * MIB) as small:
        monkeypatch.setattr(processes, "COMMAND", [*small.enter, *processes.COMMAND])
        yield small


def holding(model, replies, step):
    """The model keeps back its reply at `step` of the task "Hold." until the event is set."""
    go = threading.Event()

    async def script(request):
        if request.texts("user")[0] != "Hold.":
            return "Done."
        while request.step == step and not go.is_set():
            await asyncio.sleep(0.01)
        return replies[request.step]

    model.script = script
    return go


def test_the_embedded_servers_disk_fills_and_work_goes_on_when_it_has_room(cli, model, disk, monkeypatch):
    replies = [call("bash", command="echo 1 >> log"), call("bash", command=f"echo 2 >> log # {LONG}")]
    go = holding(model, [*replies, call("ask_human", question="More?"), "Ended."], step=1)
    up = cli.serve("up", "--data", disk.path, *MODEL)
    monkeypatch.setenv("NATS_NKEY", str(disk.seen / "nats" / "user.nk"))
    with BlockingClient.connect(re.search(r"nats://\S+", up.out.read_text())[0]) as client:
        ticket = client.submit("Hold.")
        wait_for(lambda: len(model.requests) == 2)
        disk.fill()
        go.set()
        wait_for(lambda: "may be full" in up.err.read_text())
        disk.make_room()
        run = client.wait(ticket, 60).run_id
        assert lines(disk.seen / "workspaces" / run / "log") == ["1", "2"]
        assert (len(model.requests), bodies(client, run, Unknown)) == (3, [])

        disk.fill(but_bytes=4 * MIB)
        refused = wait_for(lambda: (result := client.run("New.", 30)).state == "failed" and result)
        assert refused.reason == "storage_full"
        assert f"The disk of {disk.path}/nats is nearly full" in refused.error
        client.answer(run, "No.")
        assert client.wait(ticket, 30).response == "Ended."

        disk.make_room()
        wait_for(lambda: client.run("New.", 30, task_id=refused.task_id).state == "completed")


@pytest.mark.asyncio
async def test_a_quota_refuses_new_tasks_first_and_fails_no_run(make_server, model, agent, tmp_path, caplog):
    account = {"jetstream": {"max_file": 4 * MIB}, "users": [{"user": "u", "password": "p"}]}
    url = make_server(accounts={"SMALL": account}).url.replace("//", "//u:p@")
    notes = tmp_path / "notes"
    go = holding(model, [call("note", path=str(notes), result_bytes=200_000)] * 3 + ["Ended."], step=0)

    async def new_task(client: Client, state, **fields):
        result = await client.run("New.", 30, **fields)
        return result if result.state == state else None

    async def warned():
        return "resource limits exceeded" in caplog.text

    async with hosted(url, model, agent) as client:
        ticket = await client.submit("Hold.")
        await client.run_id(ticket)
        jetstream = client.connection.jetstream()
        await jetstream.add_stream(name="OTHER", subjects=["other"])
        while (await jetstream.account_info()).storage < 3.6 * MIB:
            await jetstream.publish("other", bytes(32 << 10))

        refused = await eventually(lambda: new_task(client, "failed"))
        assert (refused.reason, "of its quota of 4.0 MiB" in refused.error) == ("storage_full", True)
        go.set()
        await eventually(warned)

        await jetstream.purge_stream("OTHER")
        assert (await client.wait(ticket, 60)).response == "Ended."
        assert lines(notes) == ["x"] * 3
        await eventually(lambda: new_task(client, "completed", task_id=refused.task_id))


def test_a_command_that_fills_the_disk_costs_the_run_neither_its_caches_nor_its_home(cli, model, disk, server):
    commands = "mkdir .venv; touch .venv/pyvenv.cfg ~/mine", "cat /dev/zero >big", "rm big; ls .venv; ls ~"
    model.script = [*(call("bash", command=command) for command in commands), "Ended."]
    cli.serve("up", "--nats", server.url, "--data", disk.path, *MODEL)
    with BlockingClient.connect(server.url) as client:
        assert client.run("Go.", 60).response == "Ended."
    _, refusal, listed = model.requests[-1].texts("tool")
    assert ("No space left" in refusal, listed) == (True, "pyvenv.cfg\nmine\n")


def test_an_executor_whose_disk_is_full_keeps_its_files_and_takes_new_runs_later(cli, model, disk, server):
    replies = [call("write_file", path="f", content="old"), call("write_file", path="f", content=LONG)]
    go = holding(model, [*replies, call("read_file", path="f"), "Ended."], step=1)
    cli.serve("up", "--nats", server.url, "--data", disk.path, *MODEL)
    with BlockingClient.connect(server.url) as client:
        begun = client.submit("Hold.")
        wait_for(lambda: len(model.requests) == 2)
        disk.fill()
        go.set()
        assert client.wait(begun, 30).response == "Ended."
        _, refusal, content = model.requests[-1].texts("tool")
        assert ("No space left" in refusal, "old" in content) == (True, True)

        model.script = [call("bash", command="echo fits > f; cat f"), "Done."]
        wait_for(lambda: any("nearly full" in (actor.trouble or "") for actor in client.actors()))
        new = client.submit("New.")
        run = client.run_id(new)
        wait_for(lambda: bodies(client, run, CallTool))
        wait_for(lambda: "nearly full" in cli("show", run, "--nats", server.url).stdout)
        disk.make_room()
        assert client.wait(new, 30).state == "completed"
        assert "fits" in model.requests[-1].texts("tool")[0]
