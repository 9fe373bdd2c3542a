import asyncio

import pytest

from headrace import Client
from headrace.errors import UsageError
from tests.support.hosting import NO_SANDBOX, hosted


@pytest.mark.asyncio
async def test_a_task_submitted_with_no_actor_up_is_done_later(server, model):
    model.script = ["Later."]
    async with Client.connect(server.url) as client:
        await client.submit("Hello.", task_id="t", metadata={"ticket": 7})
        with pytest.raises(TimeoutError):
            await client.wait("t", 0.05)
    async with hosted(server.url, model) as client:
        result = await client.wait("t", 30)
    async with Client.connect(server.url) as client:
        assert await client.wait("t") == result
    assert (result.response, result.metadata, result.usage.output_tokens) == ("Later.", {"ticket": 7}, 5)


@pytest.mark.asyncio
async def test_one_task_id_starts_work_once_whatever_else_the_task_says(server, model):
    model.script = lambda request: "Once."
    async with hosted(server.url, model) as client:
        results = await asyncio.gather(*(client.run("Same.", 30, task_id="t") for _ in range(10)))
        other = await client.run("Other.", 30)
        results.append(await client.run("Different.", 30, task_id="t", run_id=other.run_id))
        results.append(await client.run("Different.", 30, task_id="t", address="new"))
        results.append(await client.run("Different.", 30, task_id="t", agent="nobody"))
        assert (await client.run("Fresh.", 30, address="new")).run_id != results[0].run_id
    assert len({result.result_id for result in results}) == 1
    assert [request.texts("user") for request in model.requests] == [["Same."], ["Other."], ["Fresh."]]


def test_an_earlier_refusal_is_not_taken_for_the_new_result(headrace_stack):
    client = headrace_stack(["Fine."], kinds=NO_SANDBOX).client
    assert client.run("Hello.", 30, task_id="t", agent="nobody").reason == "unknown_agent"
    assert client.wait(client.submit("Hello.", task_id="t"), 30).state == "completed"


def test_3_mb_goes_in_and_comes_out_whole(headrace_stack):
    text = "é→x\n" * 500_000
    client = headrace_stack(lambda request: request.texts("user")[0], kinds=NO_SANDBOX).client
    result = client.run(text, 60)
    assert result.response == text
    assert client.result(result.task_id) == result


@pytest.mark.parametrize(
    ("text", "fields", "cause"),
    [
        ("x" * (17 << 20), {}, "limit is 16,777,216"),
        (" ", {}, "not empty"),
        ("\ud800", {}, "not valid"),
        ("x", {"metadata": {"f": print}}, "not valid"),
        ("x", {"task_id": ""}, "task_id"),
    ],
    ids=["oversized", "empty", "surrogate", "unencodable", "empty id"],
)
@pytest.mark.asyncio
async def test_a_bad_task_is_refused_before_it_is_sent(server, text, fields, cause):
    async with Client.connect(server.url) as client:
        with pytest.raises(UsageError, match=cause):
            await client.submit(text, **fields)


def test_runs_are_listed_by_their_latest_task(headrace_stack):
    client = headrace_stack(lambda request: "Fine.", kinds=NO_SANDBOX).client
    runs = [client.run(f"Task {n}.", 30).run_id for n in range(300)]
    client.run("More.", 30, run_id=runs[0])
    refused = client.run("Lost.", 30, agent="nobody").run_id
    listed = client.runs(1000)
    assert [run.run_id for run in listed] == [refused, runs[0], *reversed(runs[1:])]
    assert [(run.state, run.agent, run.text) for run in client.runs(2)][1] == ("completed", "general", "Task 0.")
    assert listed[0].state == "failed"
