import asyncio
from contextlib import aclosing

import pytest

from headrace import Client
from headrace.errors import UsageError
from headrace.messages.entries import Replied, Reported, Returned, Submitted
from headrace.messages.live import Delta
from headrace.testing import Reply, call
from tests.support.hosting import NO_SANDBOX, hosted
from tests.support.waiting import eventually


def test_a_follower_gets_tokens_and_command_output_while_they_are_made(headrace_stack):
    words = "one two three four five six seven eight"
    wait = call("bash", command="until [ -e go ]; do echo tick; sleep 0.05; done")
    stack = headrace_stack([wait, Reply(words, word_secs=0.05)])
    run = stack.client.run_id(stack.client.submit("Go."))
    live = {"executor": [], "model": []}
    for event in stack.client.activity(run):
        if isinstance(event.body, Delta):
            live[event.body.role].append(event.body.text)
            (stack.workspace(run) / "go").touch()
        elif isinstance(event.body, Reported):
            break
    assert "tick" in "".join(live["executor"])
    assert live["model"]
    assert words.startswith("".join(live["model"]))


def test_a_cursor_resumes_one_run_or_all_with_no_gap_and_no_repeat(headrace_stack):
    client = headrace_stack(["Fine."], kinds=NO_SANDBOX).client
    runs = [client.run(f"Task {n}.", 30).run_id for n in range(12)]
    for run in runs:
        next(event for event in client.activity(run) if isinstance(event.body, Reported))
    for scope in (None, runs[3]):
        events = list(client.activity(scope, follow=False))
        for position in (0, len(events) // 2, len(events) - 1):
            rest = list(client.activity(scope, cursor=events[position].cursor, follow=False))
            assert rest == events[position + 1 :]
    tasks = [event.body.text for event in client.activity(follow=False) if isinstance(event.body, Submitted)]
    assert tasks == [f"Task {n}." for n in range(12)]
    with pytest.raises(UsageError, match="not a cursor"):
        next(client.activity(cursor="12"))


@pytest.mark.asyncio
async def test_a_follower_outlives_a_restart_of_the_server(server, model, agent, tmp_path):
    model.script = [call("note", path=str(tmp_path / "notes"))] * 30 + ["Done."]
    async with hosted(server.url, model, agent) as client:
        run = await client.run_id(await client.submit("Go."))
        seen = []
        async with aclosing(client.activity(run)) as events:
            async for event in events:
                if event.at:
                    seen.append(event.body)
                if isinstance(event.body, Returned) and event.body.call == "3.1":
                    server.kill()
                    server.start()
                if isinstance(event.body, Reported):
                    break
        # Intake may store the task again later, if its acknowledgement died with the server.
        assert seen == [entry.body for entry in (await client.show(run)).entries][: len(seen)]
    assert sum(isinstance(body, Replied) for body in seen) == 31


@pytest.mark.parametrize("ending", ["closed", "vanished"])
@pytest.mark.asyncio
async def test_200_abandoned_followers_leave_no_consumer(server, model, monkeypatch, ending):
    monkeypatch.setattr("headrace.bus.reader._ABANDONED_SECS", 1)
    model.script = ["Fine."]
    async with hosted(server.url, model) as client:
        run = (await client.run("Go.")).run_id
        stream = client.deployment.names.run_stream(client.deployment.names.shard(run))

        async def consumers(count):
            names = (await client.deployment.bus.api(f"CONSUMER.NAMES.{stream}"))["consumers"]
            return sum(name.startswith("reader-") for name in names) == count

        await eventually(lambda: consumers(0))
        async with Client.connect(server.url) as watcher:

            async def follow():
                async for _ in watcher.activity(run, cursor="now"):
                    pass

            followers = [asyncio.create_task(follow()) for _ in range(200)]
            await eventually(lambda: consumers(200))
            if ending == "vanished":
                await watcher.connection.close()
            for follower in followers:
                follower.cancel()
            await asyncio.gather(*followers, return_exceptions=True)
            await eventually(lambda: consumers(0))
