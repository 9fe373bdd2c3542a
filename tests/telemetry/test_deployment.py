"""Traces, metrics and health of a deployment whose actors are processes, each on its own key."""

import asyncio
import json
import os
from collections import Counter
from contextlib import ExitStack
from secrets import token_hex
from types import SimpleNamespace
from unittest.mock import patch

import httpx
import pytest
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client.parser import text_string_to_metric_families

from headrace import BlockingClient
from headrace.testing import Raw, ScriptedModel, call
from tests.support.collector import Collector
from tests.support.keys import KeyedServer
from tests.support.processes import COMMAND, Cli, tuned
from tests.support.waiting import wait_for

SECRET = "confidential"
TOKEN = "t" * 40
CHAT, TURN = "chat scripted", "invoke_agent desk"
IMPATIENT = tuned("headrace.bus.feed", DEAF_SECS=3)
FILES = {
    "instructions.md": f"Help, {SECRET}ly.",
    "agents/clerk/instructions.md": "File it.",
    "agents/clerk/headrace.toml": 'description = "Files things."\n',
    "headrace.toml": """
model = "main"
approval.require = ["write_file"]
verification.test = ["test -d ."]
[models.main]
model = "openai/scripted"
url = "{url}"
input_price = 1000
output_price = 2000
[[hooks]]
name = "guard"
event = "PreFileWrite"
action = {{ type = "shell", command = "true" }}
""",
    "tools/own.py": """
import os
import headrace
from opentelemetry import trace

@headrace.tool
def look_up(word: str) -> str:
    with trace.get_tracer("own").start_as_current_span("query"):
        pass
    raise ValueError(word)

@headrace.tool
async def through_sandbox(scope: headrace.Scope) -> str:
    return (await scope.exec("true")).output

@headrace.tool
def die() -> str:
    os._exit(1)
""",
}
SCRIPTS = {
    "work": [
        call("bash", command=f"echo {SECRET}; exit 3") + call("look_up", word=SECRET) + call(f"{SECRET}_tool"),
        call("clerk", task=f"plain {SECRET}"),
        call("write_file", path=SECRET, content=SECRET),
        call("bash", command="test -d ."),
    ],
    "nest": [call("through_sandbox")],
    "die": [call("die")],
    "hang": [call("bash", command="touch begun; sleep 600")],
    "refuse": [Raw(json.dumps({"error": {"message": SECRET}}), 400, {"Content-Type": "application/json"})],
}


def script(request):
    steps = SCRIPTS.get(request.texts("user")[0].partition(" ")[0], [])
    return steps[request.step] if request.step < len(steps) else f"Done, {SECRET}ly."


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("telemetry")
    agent, cli = folder / "desk", Cli(folder)
    with ExitStack() as stack:
        model, collector = stack.enter_context(ScriptedModel(script)), stack.enter_context(Collector())
        keyed = stack.enter_context(KeyedServer(folder))
        stack.callback(cli.stop)
        keyed.provision()
        for path, text in FILES.items():
            (agent / path).parent.mkdir(parents=True, exist_ok=True)
            (agent / path).write_text(text.format(url=model.url) if path == "headrace.toml" else text)
        shared = {"HEADRACE_HOME": str(folder / "home"), "HEADRACE_TOKEN": TOKEN, "OTEL_BSP_SCHEDULE_DELAY": "50"}

        def spawn(key, *arguments, program=COMMAND):
            cli.env = shared | collector.env | keyed.env(key) | {"OTEL_SERVICE_NAME": key}
            return cli.spawn("actor", *arguments, "--monitor", "127.0.0.1:0", "--json", program=program)

        cli.env = shared | keyed.env("operator")
        cli("publish", "--agent", agent)
        actors = {
            "supervisor": spawn("supervisor", "supervisor"),
            "rival": spawn("up", "supervisor", "http", "--http", "127.0.0.1:0"),
            "model": spawn("model", "model", "--agent", agent),
            "host": spawn("host", "host", "--agent", agent),
            "executor": spawn("executor-default", "executor", "--data", folder / "executor", program=IMPATIENT),
        }

        def said(name):
            return json.loads(cli.ready(actors[name]).out.read_text())

        for name in actors:
            said(name)
        with patch.dict(os.environ, keyed.env("operator")):
            client = stack.enter_context(BlockingClient.connect())
        http = stack.enter_context(httpx.Client())
        yield SimpleNamespace(**locals())


def measured(world, name, /, **labels):
    """The sum over all processes, as a query would take it."""
    texts = [world.http.get(f"{world.said(actor)['monitor']}/metrics").text for actor in world.actors]
    assert not any(SECRET in text for text in texts)
    samples = [sample for text in texts for family in text_string_to_metric_families(text) for sample in family.samples]
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


def traceparent(flags="01"):
    return f"00-{(trace := token_hex(16))}-{'ab' * 8}-{flags}", trace


def test_one_trace_follows_a_run_through_every_process_and_holds_none_of_its_text(world):
    with TracerProvider().get_tracer("caller").start_as_current_span("request") as request:
        waiting = world.client.run(f"work {SECRET}")
    result = world.client.wait(world.client.approve(waiting.run_id))
    assert result.state == "completed"

    caller, child, wait = request.get_span_context(), "invoke_agent desk--clerk", "wait for approval of write_file"
    under_turn = ["execute_tool bash", "execute_tool look_up", "hook guard", "execute_tool write_file", "check test"]
    spans = world.collector.trace(f"{caller.trace_id:032x}", TURN, child, wait, "query", *under_turn)
    turn = spans[TURN]
    assert turn.parent == f"{caller.span_id:016x}"
    assert {spans[name].parent for name in (child, wait, *under_turn)} == {turn.id}
    assert spans["query"].parent == spans["execute_tool look_up"].id

    def chats():
        found = [span for span in world.collector.spans if (span.trace, span.name) == (turn.trace, CHAT)]
        return len(found) == 6 and found

    assert Counter(chat.parent for chat in wait_for(chats)) == {turn.id: 5, spans[child].id: 1}
    whole = [span for span in world.collector.spans if span.trace == turn.trace]
    assert len({span.id for span in whole}) == len(whole)
    assert all(turn.secs[0] <= span.secs[0] <= span.secs[1] <= turn.secs[1] for span in whole)
    served = {span.resource["process.pid"]: span.resource["service.name"] for span in whole}
    assert served.items() > {
        (world.actors[name].pid, key)
        for name, key in (("model", "model"), ("host", "host"), ("executor", "executor-default"))
    }

    assert chats()[0].attributes.items() > {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "openai"),
        ("gen_ai.request.model", "scripted"),
        ("gen_ai.conversation.id", result.run_id),
        ("gen_ai.usage.input_tokens", 10),
    }
    assert turn.attributes["gen_ai.usage.output_tokens"] == result.usage.output_tokens
    assert (turn.error, turn.attributes["headrace.verification.status"]) == (None, "fresh")
    assert spans[wait].attributes["headrace.request.outcome"] == "approved"
    assert spans["execute_tool bash"].attributes["process.exit.code"] == 3
    assert spans["execute_tool look_up"].attributes["error.type"] == "tool_error"

    failed = world.client.run("refuse")
    assert SECRET in failed.error
    spans = world.collector.trace_of(failed.run_id, TURN, CHAT)
    assert spans[TURN].attributes["error.type"] == spans[CHAT].attributes["error.type"] == failed.reason
    assert not any(SECRET.encode() in body for body in world.collector.bodies)


def test_a_turn_joins_the_trace_in_a_header_and_keeps_to_its_sampling(world):
    def by_nats(task, value):
        async def publish():
            async with world.keyed.connection("submitter") as connection:
                data = json.dumps(task | {"task_id": token_hex(8)}).encode()
                await connection.request("headrace.tasks", data, timeout=30, headers={"Traceparent": value})
                return json.loads(data)["task_id"]

        return world.client.wait(asyncio.run(publish()))

    header, _ = traceparent("00")
    unsampled = by_nats({"text": "work"}, header)
    header, trace = traceparent()
    first = by_nats({"text": "plain"}, header)
    assert world.collector.trace(trace, TURN, CHAT)[TURN].parent == "ab" * 8

    header, trace = traceparent()
    headers = {"Authorization": f"Bearer {TOKEN}", "traceparent": header}
    url = f"{world.said('rival')['http']}/headrace/v1/runs/{first.run_id}/messages"
    httpx.post(url, json={"text": "again"}, headers=headers, timeout=30).raise_for_status()
    assert world.collector.trace(trace, TURN, CHAT)[TURN].attributes["gen_ai.conversation.id"] == first.run_id

    header, trace = traceparent()
    fork = by_nats({"run_id": first.run_id, "command": "fork"}, header)
    assert world.collector.trace_of(fork.run_id, TURN)[TURN].trace == trace

    header, trace = traceparent()
    by_nats({"text": "plain", "agent": "nobody"}, header)
    assert world.collector.trace(trace, "invoke_agent")["invoke_agent"].attributes["error.type"] == "unknown_agent"

    malformed = by_nats({"text": "nest"}, "00-nonsense")
    spans = world.collector.trace_of(malformed.run_id, TURN, "execute_tool through_sandbox", "execute_tool bash")
    assert spans[TURN].parent == ""
    assert spans["execute_tool bash"].parent == spans["execute_tool through_sandbox"].id
    assert unsampled.run_id not in [span.attributes.get("gen_ai.conversation.id") for span in world.collector.spans]


def test_a_cancelled_call_and_one_whose_worker_died_say_so(world):
    ticket = world.client.submit("hang")
    (begun,) = wait_for(lambda: list(world.folder.glob("executor/workspaces/*/begun")))
    world.client.cancel(begun.parent.name)
    spans = world.collector.trace_of(world.client.wait(ticket).run_id, TURN, "execute_tool bash")
    assert spans["execute_tool bash"].attributes["headrace.call.outcome"] == "cancelled"
    assert (spans[TURN].error, spans[TURN].attributes["headrace.result.state"]) == (None, "cancelled")

    ticket = world.client.submit("die")
    world.actors["host"].wait()
    world.actors["host"] = world.spawn("host", "host", "--agent", world.agent)
    lost = world.collector.trace_of(world.client.wait(ticket).run_id, TURN, "execute_tool die")["execute_tool die"]
    assert lost.attributes["error.type"] == "unknown_outcome"
    assert measured(world, "headrace_calls_total", name="die", outcome="unknown") == 1


def test_two_supervisors_count_each_result_once(world):
    wanted = {
        ("headrace_results_total", ("state", "completed")): 20,
        ("headrace_turn_duration_seconds_count", ("agent", "desk")): 20,
        ("headrace_calls_total", ("name", "openai/scripted")): 20,
        ("headrace_call_duration_seconds_count", ("kind", "model")): 20,
        ("headrace_queue_wait_seconds_count", ("queue", "model")): 20,
        ("headrace_tokens_total", ("type", "input")): 200,
        ("headrace_cost_usd_total", ("agent", "desk")): 0.4,
    }

    def now():
        return {key: measured(world, key[0], **dict(key[1:])) for key in wanted}

    before = now()
    for ticket in [world.client.submit("plain") for _ in range(20)]:
        world.client.wait(ticket)
    wait_for(lambda: {key: value - before[key] for key, value in now().items()} == pytest.approx(wanted))
    wait_for(lambda: measured(world, "headrace_healthy") == len(world.actors))


def test_an_executor_whose_consumer_is_gone_fails_its_health_check_until_that_is_back(world):
    url = world.said("executor")["monitor"]
    check = ("health", "--monitor", url.removeprefix("http://"))
    assert world.cli("health", "--monitor", world.said("model")["monitor"].removeprefix("http://")).stdout == "ok\n"

    async def delete():
        async with world.keyed.client("admin") as admin:
            for shard in range(admin.deployment.names.shards):
                await admin.deployment.bus.api(f"CONSUMER.DELETE.HEADRACE_RUNS_{shard}.executor~default~home")

    asyncio.run(delete())
    with httpx.Client(base_url=url) as monitor:
        wait_for(lambda: "executor" in monitor.get("/health").json()["troubles"])
        assert monitor.get("/health").status_code == 503
        assert "headrace_healthy 0.0" in monitor.get("/metrics").text
        assert "headrace provision" in world.cli.json(*check, status=1)["troubles"]["executor"]
        assert httpx.get(f"{world.said('rival')['http']}/headrace/v1/health").status_code == 200
        world.keyed.provision()
        wait_for(lambda: monitor.get("/health").json() == {"status": "ok", "troubles": {}})
    assert world.client.run("nest").state == "completed"


def test_work_that_nobody_takes_shows_as_queue_depth(world):
    world.actors["model"].terminate()
    world.actors.pop("model").wait()
    world.client.submit("plain")
    # Each of the two supervisors reports the whole deployment's.
    wait_for(lambda: measured(world, "headrace_queue_depth", queue="model", pool="default", state="waiting") == 2)
