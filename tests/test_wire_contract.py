"""What a program with only a NATS client can rely on."""

import json
import subprocess
import sys
from pathlib import Path

import nats
import pytest

from headrace.testing import call
from tests.support.hosting import hosted
from tests.support.waiting import lines, wait_for

EXAMPLE = Path(__file__).parents[1] / "examples" / "plain_nats.py"
RESULT_FIELDS = {
    *("result_id", "task_id", "run_id", "metadata", "state", "response", "output"),
    *("reason", "error", "requests", "usage", "verification"),
}


def test_a_plain_script_gets_its_result_also_after_being_offline_and_runs_once(cli, model, server, tmp_path):
    assert "import headrace" not in EXAMPLE.read_text()
    model.script = [call("bash", command="echo x >> f"), "All done."]
    cli.serve("up", "--nats", server.url, "--data", tmp_path / "data", "--model", "openai/scripted")

    def script(*arguments):
        command = [sys.executable, EXAMPLE, *arguments]
        return subprocess.run(command, env={"NATS_URL": server.url}, capture_output=True, check=True).stdout

    script("t1", "Write a line.", "--no-wait")
    wait_for(lambda: [run for run in cli.json("runs", "--nats", server.url) if run["state"] == "completed"])
    server.kill()  # A restart empties any memory of recent message ids.
    server.start()
    result = json.loads(script("t1", "Write a line."))

    assert set(result) >= RESULT_FIELDS
    assert (result["task_id"], result["state"], result["response"]) == ("t1", "completed", "All done.")
    assert json.loads(script("t2", "Again."))["run_id"] != result["run_id"]
    assert lines(tmp_path / "data" / "workspaces" / result["run_id"] / "f") == ["x"]
    assert len(model.requests) == 4


@pytest.fixture
def exchange(server, model):
    """Publish raw tasks one by one, and collect a result for each."""
    model.script = lambda request: "Fine."

    async def exchange(*payloads):
        async with hosted(server.url, model), await nats.connect(server.url) as connection:
            results = await connection.jetstream().subscribe("headrace.results")
            found = []
            for payload in payloads:
                data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
                await connection.jetstream().publish("headrace.tasks", data)
                found.append(json.loads((await results.next_msg(30)).data))
            return found

    return exchange


@pytest.mark.asyncio
async def test_a_bad_task_fails_with_its_cause_and_blocks_nothing(exchange):
    bad = [
        (b"not json", "malformed"),
        (b"", "malformed"),
        (b"\xff\xfe{}", "malformed"),
        (b"[" * 100_000, "malformed"),
        (b'{"task_id": "deep", "text": "x", "context": ' + b"[" * 100_000, "malformed"),
        (b'{"task_id": "surrogate", "text": "\\ud800"}', "malformed"),
        ({"text": "No id."}, "task_id"),
        ({"task_id": 7, "text": "x"}, "task_id"),
        ({"task_id": "x" * 300, "text": "x"}, "task_id"),
        ({"task_id": "a"}, "`text`"),
        ({"task_id": "b", "text": "x", "agnet": "general"}, "agnet"),
        ({"task_id": "c", "text": "x", "agent": "nobody"}, "one of: general"),
        ({"task_id": "d", "text": "x", "run_id": "a.*.>"}, "no run"),
        ({"task_id": "e", "text": "x", "run_id": "0" * 20}, "no run"),
        ({"task_id": "f", "text": "x", "run_id": "r", "address": "a"}, "one of them"),
        ({"task_id": "g", "text": "x", "metadata": {"m": "x" * 70_000}}, "limit is 65,536"),
        *((b'{"task_id":"n%d","text":"x","metadata":%s1%s}' % (n, b'{"a":' * n, b"}" * n), "") for n in (65, 900, 975)),
        ({"task_id": "h", "text_blob": "0" * 64}, "text_blob"),
        ({"task_id": "i", "text": "x", "y" * 900_000: 1}, "malformed"),
    ]
    *failed, good = await exchange(*(payload for payload, _ in bad), {"task_id": "good", "text": "Hello."})
    for result, (_, cause) in zip(failed, bad, strict=True):
        assert result["state"] == "failed"
        assert cause in result["error"]
    assert good["state"] == "completed"


@pytest.mark.asyncio
async def test_a_refused_task_is_recognisable_and_its_id_can_be_used_again(exchange):
    refused, accepted = await exchange(
        {"task_id": "t", "text": 5, "metadata": {"ticket": 9}}, {"task_id": "t", "text": "Mended."}
    )
    assert (refused["task_id"], refused["metadata"], refused["reason"]) == ("t", {"ticket": 9}, "invalid_task")
    assert accepted["state"] == "completed"


@pytest.mark.asyncio
async def test_ids_and_metadata_are_only_data(exchange):
    task = {"task_id": "a.b *>\r\nPUB x 0 ../é", "text": "x", "address": "> *", "metadata": {"k": [1, None, "é"]}}
    (result,) = await exchange(b"\xef\xbb\xbf" + json.dumps(task).encode())
    assert (result["state"], result["task_id"], result["metadata"]) == ("completed", task["task_id"], task["metadata"])


@pytest.mark.asyncio
async def test_a_task_just_under_the_servers_limit_runs(exchange, model):
    frame = len(json.dumps({"task_id": "big", "text": ""}))
    text = "x" * ((1 << 20) - 10 - frame)
    (result,) = await exchange({"task_id": "big", "text": text})
    assert result["state"] == "completed"
    assert model.requests[0].texts("user") == [text]


@pytest.mark.asyncio
async def test_a_response_too_large_for_a_message_is_cut_and_kept_by_reference(exchange, model, server):
    response = 'é"\n' * 1_000_000
    model.script = [response]
    (result,) = await exchange({"task_id": "t", "text": "Say a lot."})
    assert response.startswith(result["response"])
    async with await nats.connect(server.url) as connection:
        bucket = await connection.jetstream().object_store("HEADRACE_OUTPUTS")
        assert json.loads((await bucket.get(result["blob"])).data)["response"] == response
