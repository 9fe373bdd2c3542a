import json

import pytest

from headrace import BlockingClient, Client
from headrace.testing import Raw, call
from tests.support.waiting import eventually, wait_for

MODEL = ("--model", "openai/scripted")
UP = ("up", "--without", "executor", *MODEL)
REFUSAL = Raw('{"error": {"message": "No."}}', 400, {"Content-Type": "application/json"})


@pytest.fixture
def client(cli, server):
    cli.env["NATS_URL"] = server.url
    with BlockingClient.connect(server.url) as connected:
        yield connected


def write(path, *tasks):
    path.write_text("".join(json.dumps(task) + "\n" for task in tasks))
    return path


def documents(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_batch_can_be_sent_again_keeps_equal_lines_apart_and_is_retried_in_bulk(cli, client, model, tmp_path):
    model.script = lambda request: REFUSAL if "bad" in request.texts("user") else "+".join(request.texts("user"))
    chat = [{"text": text, "address": "chat"} for text in "123"]
    batch = write(tmp_path / "jobs.jsonl", "same", "same", "bad", {"text": "own", "task_id": "mine"}, *chat)
    cli.serve(*UP)
    first = documents(cli("submit", "--batch", batch, "--wait", status=1))
    assert [result["response"] for result in first] == ["same", "same", "", "own", "1", "1+2", "1+2+3"]
    assert first[3]["task_id"] == "mine" and first[0]["run_id"] != first[1]["run_id"]

    batch.write_bytes(b'\xef\xbb\xbf"new"\r\n\r\n' + batch.read_bytes().replace(b"\n", b"\r\n"))
    again = cli("submit", "--batch", batch, "--wait", status=1)
    assert documents(again)[1:] == first
    assert "Submitted 1 of 8" in again.stderr and "7 completed, 1 failed" in again.stderr
    assert len(model.requests) == 8

    other = client.run("bad")
    model.script = ["Better."]
    (retried,) = documents(cli("retry", "--batch", batch, "--wait"))
    assert (retried["run_id"], retried["response"]) == (first[2]["run_id"], "Better.")
    assert [result["run_id"] for result in documents(cli("retry", "--state", "failed", "--wait"))] == [other.run_id]

    wait_for(lambda: client.prune(0).runs)
    write(batch, {"text": "own", "task_id": "mine"}, "later")
    pruned, later = documents(cli("submit", "--batch", batch, "--wait", status=2))
    assert (pruned, later["response"]) == ({"task_id": "mine", "state": "pruned"}, "Better.")


def test_every_line_is_checked_before_any_is_sent(cli, client, tmp_path):
    cli("publish", *MODEL)
    bad = [{"txet": "x"}, " ", {"text": "x", "agent": "nobody"}, {"text": "x", "options": {"tool_choice": "fly"}}]
    batch = write(tmp_path / "b.jsonl", {"text": "fine", "task_id": "t"}, *bad, {"text": "x", "task_id": "t"}, 7)
    batch.write_bytes(batch.read_bytes() + b'bare words\n"\xff"\n')
    errors = cli("submit", "--batch", batch, status=2).stderr.splitlines()[1:]
    assert [error.removeprefix(f"{batch}:")[0] for error in errors] == list("23456789")
    assert all(word in error for word, error in zip(["txet", "empty", "nobody", "fly", "line 1"], errors, strict=False))
    assert "Cancelled 0 tasks" in cli("cancel", "--of", "general").stdout


@pytest.mark.parametrize("published", [True, False])
def test_cancel_covers_tasks_that_no_supervisor_has_taken_in(cli, client, model, tmp_path, published):
    model.script = ["Done."]
    if published:
        cli("publish", *MODEL)
    doomed = write(tmp_path / "doomed.jsonl", "a", *[{"text": "b", "address": "chat"}] * 3)
    task_ids = cli("submit", "--batch", doomed, "--to", "general").stdout.split()
    spared = client.submit("Spared.")
    cli("cancel", "--batch", doomed, "--of", "general")
    cli.serve(*UP)
    assert client.wait(spared).state == "completed"
    assert [client.wait(task_id).state for task_id in task_ids] == ["cancelled" if published else "failed"] * 4
    assert [request.texts("user") for request in model.requests] == [["Spared."]]


def test_cancel_by_state_ends_the_turn_and_what_is_queued_behind_it(cli, client, model):
    model.script = lambda request: call("ask_human", question="So?") if "ask" in request.texts("user") else "Done."
    cli.serve(*UP)
    asking, done = client.run("ask"), client.run("other")
    behind = cli.json("send", asking.run_id, "behind")["task_id"]
    assert cli("cancel", "--state", "waiting").stdout == "Cancelled 2 tasks in 1 run.\n"
    assert [client.wait(task).state for task in (asking.task_id, behind)] == ["cancelled"] * 2
    assert client.show(done.run_id).state == "completed"
    assert "--state" in cli("cancel", status=2).stderr


@pytest.mark.asyncio
async def test_a_submit_that_is_killed_is_finished_by_the_same_command_with_the_same_ids(cli, server, tmp_path):
    command = (
        "submit",
        "--batch",
        write(tmp_path / "many.jsonl", *["again"] * 1000),
        "--to",
        "a",
        "--nats",
        server.url,
    )
    async with Client.connect(server.url) as client:
        bus, names = client.deployment.bus, client.deployment.names
        process = cli.spawn(*command)
        await eventually(lambda: bus.last(names.task_stream, names.tasks))
        process.kill()
        task_ids = set(cli(*command).stdout.split())
        stored, after = [], 0
        while message := await bus.next(names.task_stream, names.tasks, after):
            stored.append(json.loads(message.data)["task_id"])
            after = message.seq
    assert len(stored) > len(task_ids) == 1000
    assert set(stored) == task_ids
