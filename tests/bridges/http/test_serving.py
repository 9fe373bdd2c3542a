import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web

from headrace import Client, subjects
from headrace.bridges import hosting, http
from headrace.bridges.http import streams
from headrace.errors import SetupError
from headrace.messages.entries import Rejected
from headrace.testing import call
from tests.support.http_api import Api, code
from tests.support.waiting import eventually, wait_for

TOKEN = "a-token-for-these-tests"
RUN = "0" * 20
AGENT = """
import headrace

async def who(request):
    if request.headers["Authorization"] == "Bearer broken":
        raise RuntimeError("a private detail")
    return {"Bearer a": "first", "Bearer b": "second", "Bearer yes": True}.get(request.headers["Authorization"])

agent = headrace.Agent(authenticate=who, approval={"approvers": ["second"]})
"""


@asynccontextmanager
async def serving(server, *more, **options):
    """The API with no actor behind it."""
    async with (
        Client.connect(server.url) as client,
        aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as session,
        hosting.serve(client, ["http", *more], http="0", **options) as host,
    ):
        yield host, session, f"{host.url}/headrace/v1"


@pytest.fixture
def token(monkeypatch):
    monkeypatch.setenv("HEADRACE_TOKEN", TOKEN)


async def readers(host):
    bus, names = host.client.deployment.bus, host.client.deployment.names
    infos = [await bus.api(f"STREAM.INFO.{names.run_stream(shard)}") for shard in range(names.shards)]
    return sum(info["state"]["consumer_count"] for info in infos)


async def until_readers(host, count):
    async def holds():
        return await readers(host) == count

    await eventually(holds)


def test_an_authenticator_replaces_the_token_and_its_principal_stands(cli, model, make_agent):
    model.script = [call("request_approval", action="Ship."), "Shipped."]
    cli.env["HEADRACE_TOKEN"] = TOKEN
    options = ["--model", "openai/scripted", "--http", "0", "--without", "recorder,executor", "--json"]
    process = cli.serve("up", "--agent", agent := make_agent({"agent.py": AGENT}), *options)
    url = json.loads(process.out.read_text())["http"]
    assert url.startswith("http://127.0.0.1:")
    with Api(url, "a") as first, Api(url, "b") as second:
        assert first.read("/info")["principal"] == "first"
        assert code(first.get("/info", headers={"Authorization": f"Bearer {TOKEN}"})) == (401, "unauthorized")
        for faulty in ("broken", "yes"):
            response = first.get("/info", headers={"Authorization": f"Bearer {faulty}"})
            assert code(response) == (500, "internal_error")
            assert "private" not in response.text
        waiting = first.do("/runs", text="Go.")
        at = f"/runs/{waiting['run_id']}"
        approval = {"request_id": waiting["requests"][0]["request_id"], "approved": True}
        assert code(first.post(f"{at}/answers", json=approval | {"principal": "second"})) == (403, "wrong_principal")
        assert code(first.post(f"{at}/answers", json=approval)) == (409, "refused")
        assert second.do(f"{at}/answers", **approval)["response"] == "Shipped."
        (turn,) = first.read(at)["turns"]
        assert (turn["principal"], turn["requests"][0]["principal"]) == ("first", "second")
        same_key = [
            each.post("/runs", json={"text": "Go."}, headers={"Idempotency-Key": "k"}) for each in (first, second)
        ]
        assert len({response.json()["run_id"] for response in same_key}) == 2
        assert code(first.get("/runs")) == (503, "no_recorder")

        def once_pruned():
            cli("prune", "--agent", agent, "--older-than", "0s", "--grace", "0s", "--yes")
            return first.get(at).status_code == 404

        wait_for(once_pruned)
        for path, body in (("messages", {"text": "More."}), ("clear", {})):
            assert code(first.post(f"{at}/{path}", json=body)) == (404, "unknown_run")


@pytest.mark.asyncio
async def test_the_token_is_kept_across_starts_and_a_bad_one_fails_at_start(server, tmp_path):
    async with serving(server, data=tmp_path / "data") as (host, *_):
        made = host.token_file.read_text()
    async with serving(server, data=tmp_path / "data") as (host, *_):
        assert host.token_file.read_text() == made
    host.token_file.write_bytes(f"{TOKEN}\r\n".encode("utf-8-sig"))
    host.token_file.chmod(0o644)
    async with serving(server, data=tmp_path / "data") as (host, session, api):
        assert (await session.get(f"{api}/info")).status == 200
        assert host.token_file.stat().st_mode & 0o777 == 0o600
    host.token_file.write_text("\n")
    for options, problem in (({"data": tmp_path / "data"}, "http-token must hold"), ({}, "needs HEADRACE_TOKEN")):
        with pytest.raises(SetupError, match=problem):
            async with serving(server, **options):
                pass


@pytest.mark.asyncio
async def test_a_webhook_needs_no_token_and_health_fails_with_a_bridge_or_the_server(server, token):
    @asynccontextmanager
    async def bridge(host):
        async def hear(request):
            host.troubles["own"] = await request.text()
            return web.Response()

        host.app.router.add_post("/own", hear)
        yield

    async with serving(server, bridge) as (host, session, api):
        headers = {"Authorization": "", "Host": "hooks.example.test"}
        assert (await session.post(f"{host.url}/own", data="Deaf.", headers=headers)).status == 200
        health = await session.get(f"{api}/health")
        assert (health.status, await health.json()) == (503, {"status": "failing", "troubles": {"own": "Deaf."}})

        async def misses_nats():
            return "nats" in (await (await session.get(f"{api}/health")).json())["troubles"]

        server.kill()
        await eventually(misses_nats)


@pytest.mark.asyncio
async def test_streams_are_limited_and_leave_no_consumer_behind(server, token, monkeypatch):
    monkeypatch.setattr(http, "MAX_STREAMS", 2)
    async with serving(server) as (host, session, api):
        first, second = [await session.get(f"{api}/events") for _ in range(2)]
        refused = await session.get(f"{api}/events")
        assert (refused.status, (await refused.json())["code"]) == (429, "too_many_connections")
        await until_readers(host, 16)
        first.close()
        second.close()
        await until_readers(host, 0)
        monkeypatch.setattr(streams, "HEARTBEAT_SECS", 0.01)
        async with session.get(f"{api}/events") as third:
            assert b"event: ready" in await third.content.readuntil(b"\n:\n")


@pytest.mark.asyncio
async def test_a_reader_that_takes_nothing_is_cut_off_and_resumes_with_no_loss(server, token, monkeypatch):
    async def task_ids(response, begun=b""):
        """With the id of the last whole event."""
        data = bytearray(begun)
        try:
            async for chunk in response.content.iter_any():
                data += chunk
        except aiohttp.ClientPayloadError:
            pass
        frames = [dict(line.split(": ", 1) for line in frame.split("\n")) for frame in data.decode().split("\n\n")[:-1]]
        return [json.loads(frame["data"])["task_id"] for frame in frames[1:]], frames[-1]["id"]

    async with serving(server) as (host, session, api):
        sent, prev = [str(number) for number in range(100)], 0
        for task_id in sent:
            fact = Rejected(task_id, "invalid_task", "", "x" * 200_000)
            prev = (await host.client.deployment.journal.append(RUN, subjects.INBOX_LANE, fact, prev=prev)).seq
        with monkeypatch.context() as patch:
            patch.setattr(streams, "STALLED_SECS", 1)
            stalled = await session.get(f"{api}/runs/{RUN}/events")
            begun = await stalled.content.readuntil(b"event: task")
            await until_readers(host, 0)
        early, last = await task_ids(stalled, begun)
        rest, _ = await task_ids(
            await session.get(f"{api}/runs/{RUN}/events?follow=false", headers={"Last-Event-ID": last})
        )
    assert rest
    assert early + rest == sent


@pytest.mark.asyncio
async def test_a_server_that_stops_answers_those_who_wait_and_ends_its_streams(server, token):
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as session:
        async with serving(server, drain_secs=600) as (host, _, api):
            stream = await session.get(f"{api}/events")
            waiting = asyncio.ensure_future(session.post(f"{api}/runs?wait_secs=600", json={"text": "Go."}))

            async def is_stored():
                deployment = host.client.deployment
                return await deployment.bus.last(deployment.names.task_stream, deployment.names.tasks)

            stored = await eventually(is_stored)
        response = await waiting
        receipt = {"task_id": json.loads(stored.data)["task_id"], "run_id": None, "result": None}
        assert (response.status, await response.json()) == (202, receipt)
        assert "event: ready" in await stream.text()
