"""Whole deployments in which every process has its own key."""

import asyncio
import json
import shutil
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from headrace import Client
from headrace.actors import Options, serve
from headrace.agent.folder import load_agent
from headrace.bus.keyring import issue
from headrace.errors import SetupError
from headrace.messages.wire import File
from headrace.testing import call
from tests.support.cluster import Cluster
from tests.support.hosting import TOOLS
from tests.support.keys import Keyed, KeyedServer, include_accounts
from tests.support.waiting import content_of, lines

EXAMPLE = Path(__file__).parents[2] / "examples" / "plain_nats.py"
MODEL = ("--model", "openai/scripted")
PROVIDER_KEY = "sk-provider-0123456789abcdef"
LARGE = "0123456789" * 110_000
SETTINGS = """
model = "main"
memory = "shared"
code_execution = "sandbox"
approval.require = ["note"]
pools.executor = "gpu"
verification = {{ test = ["test -f large.txt"], require = true }}
[models.main]
model = "openai/scripted"
url = "{url}"
key_env = "TEAM_KEY"
max_concurrent = 4
requests_per_minute = 60000
"""


def test_a_stack_works_with_each_process_on_its_own_key_and_stores_no_secret(cli, model, make_agent, tmp_path):
    settings = SETTINGS.format(url=model.env["OPENAI_BASE_URL"])
    agent = make_agent({"headrace.toml": settings, "tools/notes.py": TOOLS, "context/seed.txt": "seeded"})
    notes, attachment = tmp_path / "notes", tmp_path / "start/attached.txt"
    attachment.parent.mkdir()
    attachment.write_text("attached " * 5000)
    model.script = [
        call("bash", command="cat seed.txt; env; head -c 600000 /dev/urandom > noise"),
        call("write_file", path="large.txt", content=LARGE),
        call("run_python", code="print(tools.bash(command='wc -c < large.txt'))"),
        call("remember", text="Likes tea."),
        call("note", path=str(notes)),
        LARGE,
    ]

    def holding(key, **more):
        cli.env = keyed.env(key) | {"HEADRACE_LOG": "debug"} | more
        return cli

    with KeyedServer(tmp_path, "executor-gpu") as keyed:
        keyed.provision(["gpu"])
        holding("operator")("publish", "--agent", agent)
        actors = [
            holding("supervisor").spawn("actor", "supervisor"),
            holding("model", TEAM_KEY=PROVIDER_KEY).spawn("actor", "model", "--agent", agent),
            holding("host").spawn("actor", "host", "--agent", agent),
            holding("executor-gpu").spawn("actor", "executor", "--pool", "gpu", "--data", tmp_path / "executor"),
            holding("recorder").spawn("actor", "recorder", "--data", tmp_path / "recorder"),
        ]
        for actor in actors:
            cli.ready(actor)

        task = ("submit", "-", "--task-id", "t1", "--file", attachment, "--from", attachment.parent, "--wait")
        waiting = holding("submitter").json(*task, input="long " * 60_000, status=4)
        run = waiting["run_id"]
        assert "The key `submitter` may not read conversations" in cli("show", run, status=3).stderr

        async def operate():
            async with keyed.client("operator") as operator, keyed.client("submitter") as submitter:
                await operator.wait(await operator.approve(run), 60)
                result = await submitter.result("t1")
                assert (result.response, result.verification.status) == (LARGE, "fresh")
                assert run in str(await operator.sql("select run_id from runs"))
                assert "executor" in {actor.kind for actor in await operator.actors()}
                assert {"attached.txt", "large.txt"} < {file.path for file in await operator.files(run)}
                assert await operator.fork(run) != run
                assert await operator.retire(run)

        asyncio.run(operate())
        assert lines(notes) == ["x"]
        told = [message["content"] for message in model.requests[-1].messages]
        assert "attached attached" in json.dumps(told[1]) and "long long" in json.dumps(told[1])
        assert any(str(text).startswith("seeded") for text in told)
        assert any(str(len(LARGE)) in str(text)[:100] for text in told[6:])

        example = subprocess.run([sys.executable, EXAMPLE, "t1", "x"], env=keyed.env("submitter"), capture_output=True)
        assert json.loads(example.stdout)["run_id"] == run, example.stderr

    for actor in actors:
        assert "refuses this key" not in actor.err.read_text()
    secrets = [PROVIDER_KEY, *(file.read_text().strip() for file in keyed.keys.glob("*.nk"))]
    kept = [file for file in tmp_path.rglob("*") if file.is_file() and file.suffix != ".nk"]
    assert any(file.suffix == ".blk" for file in kept) and any("duckdb" in file.name for file in kept)
    for file in kept:
        content = content_of(file)
        assert not any(secret.encode() in content for secret in secrets), file


def test_a_server_takes_keys_and_keeps_its_runs_which_go_on_with_one_key(cli, model, server, tmp_path):
    model.script = [call("bash", command="echo kept >f"), "Done.", call("bash", command="cat f"), "Again."]
    run = cli.json("run", "Go.", "--nats", server.url, *MODEL)["run_id"]
    server.kill()
    issue(tmp_path / "keys", "headrace")
    include_accounts(server.config)
    server.start()
    keyed = Keyed(tmp_path, server.url)

    async def open_up():
        async with keyed.client("up"):
            pass

    with pytest.raises(SetupError, match="Run `headrace provision`"):
        asyncio.run(open_up())
    cli.env |= keyed.env("admin")
    assert "put the folder jetstream/$G in the place of jetstream/HEADRACE" in cli("provision").stderr

    server.kill()
    (accounts,) = tmp_path.glob("store-*/jetstream")
    shutil.rmtree(accounts / "HEADRACE")
    (accounts / "$G").rename(accounts / "HEADRACE")
    server.start()
    assert not cli("provision").stderr
    cli.env |= keyed.env("up")
    assert cli.json("run", "--resume", run, "More.", *MODEL)["response"] == "Again."
    assert model.requests[-1].texts("tool")[-1].startswith("kept\n")


@pytest.mark.asyncio
async def test_a_run_moves_among_executors_inside_and_outside_the_account(keyed, model, make_agent, tmp_path):
    model.script = [
        call("bash", command="echo kept > f"),
        call("request_approval", action="Go on."),
        call("bash", command="cat f"),
        "Done.",
    ]
    agent = load_agent(make_agent(), model=model.endpoint)

    def executor(connection, name):
        return serve(connection, Options(data=tmp_path / name, name=name, drain_secs=0), ["executor"])

    async with (
        keyed.client("up") as inside,
        keyed.client("submitter") as submitter,
        keyed.connection("approver") as approver,
        keyed.connection("executor-default") as outside,
        serve(inside.connection, Options(agent=agent, drain_secs=0), ["supervisor", "model"]),
        AsyncExitStack() as first,
    ):
        await agent.publish(inside.deployment)
        await first.enter_async_context(executor(outside, "first"))
        waiting = await submitter.run("Go.", 30)
        results = await approver.subscribe("headrace.results")
        async with executor(inside.connection, "second"), executor(outside, "third"):
            await first.aclose()
            answer = {"run_id": waiting.run_id, "request_id": waiting.requests[0].request_id, "approved": True}
            await approver.jetstream().publish("headrace.answers", json.dumps(answer).encode())
            assert json.loads((await results.next_msg(30)).data)["response"] == "Done."
    assert "kept" in model.requests[-1].messages[-1]["content"]


def test_keys_that_are_kept_apart_work_on_a_cluster(model, tmp_path):
    issue(tmp_path / "keys", "headrace")
    cluster = Cluster(tmp_path)
    for node in cluster.nodes:
        include_accounts(node.config)
    model.script = [call("write_file", path="f", content=LARGE), call("bash", command="wc -c < f"), LARGE]
    agent = load_agent(model=model.endpoint)
    first, second, third = (Keyed(tmp_path, node.url) for node in cluster.nodes)

    async def work():
        async with (
            first.client("up") as inside,
            second.connection("executor-default") as executor,
            third.client("submitter") as submitter,
            serve(inside.connection, Options(agent=agent, drain_secs=0), ["supervisor", "model"]),
            serve(executor, Options(data=tmp_path / "executor", drain_secs=0), ["executor"]),
        ):
            await agent.publish(inside.deployment)
            return await submitter.run("Go.", 60, files=[File("a.txt", data=b"a" * 50_000)])

    with cluster:
        first.provision(replicas=3)
        assert asyncio.run(work()).response == LARGE
        assert {stream["config"]["num_replicas"] for stream in cluster.nodes[0].streams().values()} == {3}
    assert str(len(LARGE)) in model.requests[-1].messages[-1]["content"]


@pytest.mark.asyncio
async def test_a_published_revision_cannot_have_a_model_callers_variable_sent(server, model, make_agent, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", PROVIDER_KEY)
    model.script = ["Hello."]
    endpoint = 'model = "main"\n[models.main]\nmodel = "openai/scripted"\nkey_env = "TEAM_KEY"\nurl = "{}"'
    url = model.env["OPENAI_BASE_URL"]
    own = load_agent(make_agent({"headrace.toml": endpoint.format(url)}))
    other = load_agent(make_agent({"headrace.toml": endpoint.format(url + "/elsewhere")}, name="other"))
    async with (
        Client.connect(server.url) as client,
        serve(client.connection, Options(agent=own, drain_secs=0), ["supervisor", "model"]),
    ):
        for agent in (own, other):
            await agent.publish(client.deployment)
        refused = await client.run("Go.", agent="other")
        assert (refused.reason, model.requests) == ("missing_credentials", [])
        assert "would send TEAM_KEY to" in refused.error
        assert (await client.run("Go.", agent="helper")).response == "Hello."
