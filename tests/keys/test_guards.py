"""What permissions alone would let through."""

import json
import os
from contextlib import asynccontextmanager
from itertools import product

import pytest
from nats.js.errors import APIError

from headrace import ids, subjects
from headrace.actors import Options, serve
from headrace.agent.folder import load_agent
from headrace.messages.config import Pools
from headrace.messages.wire import File
from headrace.testing import call
from tests.support.hosting import NO_SANDBOX
from tests.support.waiting import lines

pytestmark = pytest.mark.asyncio

RUN = "headrace.run.0.00000000000000000000"
OTHER_RUN = "headrace.run.7.00070000000000000000"
GET = "headrace.last.HEADRACE_RUNS_0"


@asynccontextmanager
async def inside(keyed, folder, model):
    agent = load_agent(folder, model=model.endpoint)
    async with keyed.client("up") as client:
        await agent.publish(client.deployment)
        async with serve(client.connection, Options(agent=agent, drain_secs=0), NO_SANDBOX):
            yield client


async def test_a_reply_subject_carries_nothing_out_of_an_executors_account(keyed):
    lane, task = f"{RUN}.fact.executor.gpu.0", b'{"task_id": "forged", "text": "Go."}'
    async with keyed.connection("executor-gpu") as executor, keyed.connection("admin") as admin:
        heard = await admin.subscribe("headrace.tasks")
        await admin.flush()
        await executor.jetstream().publish(lane, task)
        await executor.publish(f"{GET}.{lane}", reply="headrace.tasks")
        assert (await executor.request(f"{GET}.{lane}")).data == task
        # The same request from within the account does arrive, and is the first to.
        await executor.jetstream().publish(lane, b"from within")
        await admin.publish(f"{GET}.{lane}", reply="headrace.tasks")
        assert (await heard.next_msg(10)).data == b"from within"


@pytest.mark.parametrize(("key", "lane"), [("executor-gpu", "fact.executor.gpu"), ("submitter", "order.client.all")])
async def test_a_direct_get_gives_no_other_lane_whatever_its_wildcards_or_body(keyed, key, lane):
    async with keyed.connection(key) as confined, keyed.connection("admin") as admin:
        await admin.jetstream().publish(f"{OTHER_RUN}.{lane}.1", b"own")
        seq = (await admin.jetstream().publish(f"{OTHER_RUN}.fact.model.default.0", b"private")).seq
        answers = await confined.subscribe(inbox := confined.new_inbox())
        for run, last in product(("7.*", "*.*", "7.>", ">.>", ">.x"), ("1", "*", ">")):
            for body in (b"", b'{"seq": %d}' % seq, b'{"last_by_subj": ">"}', b'{"multi_last": [">"]}'):
                await confined.publish(f"headrace.last.HEADRACE_RUNS_7.headrace.run.{run}.{lane}.{last}", body, inbox)
        await confined.request(f"headrace.last.HEADRACE_RUNS_7.{OTHER_RUN}.{lane}.1", timeout=10)
        await confined.flush()
        assert {(await answers.next_msg()).data for _ in range(answers.pending_msgs)} == {b"own", b""}
        await admin.jetstream().purge_stream("HEADRACE_RUNS_7")


@pytest.mark.parametrize("subject", [f"{RUN}.fact.executor.gpu.2", "$O.HEADRACE_FILES_gpu.M.x"])
async def test_a_rollup_header_is_refused(keyed, subject):
    async with keyed.connection("executor-gpu") as executor:
        with pytest.raises(APIError, match="rollup not permitted"):
            await executor.jetstream().publish(subject, b"", headers={"Nats-Rollup": "all"})


async def test_nothing_on_an_executors_lanes_moves_or_damages_another_pools_run(keyed, agent, model, tmp_path, caplog):
    (agent / "headrace.toml").write_text('approval.require = ["note"]')
    model.script = [call("note", path=str(tmp_path / "notes")), "Done."]
    async with inside(keyed, agent, model) as client, keyed.connection("executor-gpu") as executor:
        waiting = await client.run("Go.", 30)
        names, run = client.deployment.names, waiting.run_id
        bodies = [
            {"type": "answered", "request_id": waiting.requests[0].request_id, "nonce": "n", "approved": True},
            {"type": "faulted", "order_seq": 10**9, "error": "Stop."},
            {"type": "retired"},
            {"type": "reported", "result": {}},
        ]
        entries = [{"v": 1, "body": body} for body in bodies]
        entries += [{"v": 99}, {"v": 1, "blob": "0" * 64}, {"v": 1, "prev": 7, "facts": 99, "body": bodies[1]}]
        garbage = [b"", b'{"v": 1, "trace": "\xff"}', b"[" * 100_000]
        lane = "fact.executor.gpu.0"
        elsewhere = [names.entries((names.shard(run) + 1) % 8, run, lane), names.entries(0, "no-run", lane)]
        for data in [*(json.dumps(entry).encode() for entry in entries), *garbage]:
            for subject in (names.entry(run, lane), *elsewhere):
                await executor.jetstream().publish(subject, data)

        assert (await client.show(run)).state == "waiting"
        assert not (tmp_path / "notes").exists()
        assert "Answered" not in {type(event.body).__name__ async for event in client.activity(follow=False)}
        assert (await client.wait(await client.approve(run), 30)).response == "Done."
        assert run in [each.run_id for each in await client.runs()]
    assert lines(tmp_path / "notes") == ["x"]
    assert "no-run" not in caplog.text


async def test_an_answer_on_the_lane_of_the_runs_own_pool_approves_nothing(keyed, agent, model, tmp_path):
    (agent / "headrace.toml").write_text('approval.require = ["note"]\npools.executor = "gpu"')
    model.script = [call("note", path=str(tmp_path / "notes")), "Done."]
    async with inside(keyed, agent, model) as client, keyed.connection("executor-gpu") as executor:
        waiting = await client.run("Go.", 30)
        results = await client.connection.subscribe("headrace.results")
        await client.connection.flush()
        body = {"type": "answered", "request_id": waiting.requests[0].request_id, "nonce": "n", "approved": True}
        lane = client.deployment.names.entry(waiting.run_id, "fact.executor.gpu.0")
        await executor.jetstream().publish(lane, json.dumps({"v": 1, "body": body}).encode())
        assert json.loads((await results.next_msg(30)).data)["reason"] == "journal_damaged"
    assert not (tmp_path / "notes").exists()


async def test_a_submitter_can_send_a_folder_for_an_executor_with_its_own_key(keyed, make_agent, model, tmp_path):
    (sent := tmp_path / "sent").mkdir()
    (sent / "large").write_bytes(os.urandom(300_000))
    model.script = [call("bash", command="wc -c large"), "Counted."]
    agent = make_agent({"headrace.toml": '[pools]\nexecutor = "gpu"\n'})
    options = Options(pools=Pools(executor="gpu"), data=tmp_path / "data", drain_secs=0)
    async with (
        inside(keyed, agent, model),
        keyed.connection("executor-gpu") as executor,
        serve(executor, options, ["executor"]),
        keyed.client("submitter") as submitter,
    ):
        assert (await submitter.run("Go.", 30, start=sent)).response == "Counted."
    assert model.requests[-1].texts("tool") == ["300000 large\n"]


async def test_an_attachment_that_was_taken_in_is_beyond_a_submitters_reach(keyed, agent, model):
    model.script, content = ["Read."], b"attached " * 20_000
    async with inside(keyed, agent, model) as client, keyed.client("submitter") as submitter:
        assert (await submitter.run("Go.", 30, files=[File("a.txt", data=content)])).response == "Read."
        assert (await client.deployment.bus.stream_info("OBJ_HEADRACE_UPLOADS"))["state"]["messages"] == 0
        await submitter.connection.jetstream().publish("$O.HEADRACE_UPLOADS.M.x", headers={"Nats-Rollup": "all"})
        assert await client.deployment.blobs.get(subjects.BODIES, ids.digest(content)) == content
