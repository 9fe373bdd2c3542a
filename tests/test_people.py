"""Conversations, approvals, timers and child runs through real processes, which are killed on the way."""

import asyncio
import json
import threading

import nats
import pytest

from headrace import BlockingClient
from headrace.errors import UsageError
from headrace.messages.entries import CallTool, Submitted, Tell
from headrace.run import people
from headrace.testing import call
from tests.support.hosting import NO_SANDBOX, TOOLS, hosted
from tests.support.waiting import bodies, lines, wait_for


@pytest.fixture
def deployment(cli, server, make_agent, tmp_path):
    """Starts `up` for an agent. `crash()` kills it and the server, and starts both again."""

    class Deployment:
        def start(self, settings, files=()):
            folder = make_agent({"headrace.toml": settings, "tools/notes.py": TOOLS, **dict(files)})
            self.command = ("up", "--nats", server.url, "--data", tmp_path / "data", "--agent", folder)
            self.up()
            return BlockingClient.connect(server.url)

        def up(self):
            self.process = cli.serve(*self.command, "--model", "openai/scripted")

        def kill(self):
            self.process.kill()
            self.process.wait()

        def crash(self):
            self.kill()
            server.kill()
            server.start()
            self.up()

        def file(self, run, name):
            return tmp_path / "data" / "workspaces" / run / name

    return Deployment()


def test_each_call_runs_once_across_a_restart_while_waiting_and_a_denied_one_never(deployment, model):
    commands = ("echo x >> free", "echo x >> gated", "echo x >> gated-denied")
    first, second, third = (call("bash", command=command) for command in commands)
    model.script = [first + second + third, "Done."]
    with deployment.start('[approval]\nrequire = [{ tool = "bash", arguments = { command = "gated" } }]') as client:
        waiting = client.run("Go.", 60)
        run, (wanted, unwanted) = waiting.run_id, waiting.requests
        assert (waiting.state, wanted.arguments) == ("waiting", {"command": commands[1]})
        assert [path.name for path in deployment.file(run, "").iterdir()] == ["free"]

        deployment.crash()
        client.deny(run, unwanted.request_id)
        deployment.kill()
        client.approve(run, wanted.request_id)
        with pytest.raises(UsageError, match="already decided"):
            client.approve(run, wanted.request_id)
        deployment.up()

        assert client.wait(waiting.task_id, 60).response == "Done."
    assert [lines(deployment.file(run, name)) for name in ("free", "gated", "gated-denied")] == [["x"], ["x"], []]
    assert len(model.requests) == 2


def test_timers_fall_due_while_everything_is_down(deployment, model, tmp_path):
    def script(request):
        task = request.texts("user")[0]
        if task == "Hang.":
            return call("bash", command="sleep 600")
        if request.step:
            return request.texts("tool")[0]
        return call("slow", task="Hang.") if task == "Delegate." else call("note", path=str(tmp_path / "never"))

    model.script = script
    slow = {"agents/slow/instructions.md": "Hang.", "agents/slow/headrace.toml": "[limits]\nmax_secs = 4"}
    with deployment.start('[approval]\nrequire = ["note"]\nexpire_secs = 3', slow) as client:
        delegated = client.submit("Delegate.")
        asked = client.run("Ask.", 60)
        assert asked.state == "waiting"
        wait_for(lambda: any(request.texts("user") == ["Hang."] for request in model.requests))
        deployment.crash()
        wait_for(lambda: client.show(asked.run_id).state == "completed")
        assert people.EXPIRED in client.wait(asked.task_id).response
        assert "time_budget" in client.wait(delegated, 60).response
    assert not (tmp_path / "never").exists()


def test_a_message_that_steers_survives_a_crash_before_the_model_has_read_it(deployment, model):
    crashed = threading.Event()

    async def script(request):
        while not crashed.is_set():
            await asyncio.sleep(0.01)
        return " and ".join(request.texts("user"))

    model.script = script
    with deployment.start('on_busy = "steer"') as client:
        first = client.submit("one", address="chat")
        wait_for(lambda: model.requests)
        second = client.submit("two", address="chat")
        run = client.run_id(second)
        wait_for(lambda: len(bodies(client, run, Submitted)) == 2)
        deployment.crash()
        crashed.set()
        assert [client.wait(ticket, 60).response for ticket in (first, second)] == ["one and two"] * 2

        client.wait(client.clear(run), 60)
        assert client.run("three", 60, address="chat").response == "three"
        client.retire(run)
        assert client.run("four", 60, run_id=run).reason == "run_retired"
        assert client.run("five", 60, address="chat").run_id != run
        assert client.show(run).state == "retired"


def family(request):
    """The parent starts two children at once. Each runs a command, and one then asks a question."""
    task = request.texts("user")[0]
    if task == "Delegate.":
        return " ".join(request.texts("tool")) if request.step else call("kid", task="quiet") + call("kid", task="asks")
    if request.step == 0:
        return call("bash", command="echo x >> f")
    return call("ask_human", question="Which?") if (task, request.step) == ("asks", 1) else request.texts("tool")[-1]


def children_of(client, run):
    return [told.run for told in bodies(client, run, Tell) if isinstance(told.fact, Submitted)]


def test_child_runs_survive_a_crash_and_their_questions_reach_the_parents_person(deployment, model):
    model.script = family
    with deployment.start("", {"agents/kid/instructions.md": "Help."}) as client:
        waiting = client.run("Delegate.", 60)
        assert [request.prompt for request in waiting.requests] == ["Which?"]
        deployment.crash()
        client.answer(waiting.run_id, "The blue one.")
        deployment.kill()
        deployment.up()
        result = client.wait(waiting.task_id, 60)
        assert result.response.endswith("The blue one.")
        assert result.usage.output_tokens == 5 * 7
        assert [lines(deployment.file(child, "f")) for child in children_of(client, result.run_id)] == [["x"], ["x"]]


def test_cancelling_a_parent_stops_its_children(headrace_stack, make_agent, tmp_path):
    notes = tmp_path / "notes"

    def script(request):
        if request.texts("user") == ["Delegate."]:
            return call("kid", task="One.") + call("kid", task="Two.")
        return call("note", path=str(notes), until=str(tmp_path / "never"))

    agent = make_agent({"agents/kid/instructions.md": "Help.", "agents/kid/tools/notes.py": TOOLS})
    client = headrace_stack(script, agent, kinds=NO_SANDBOX).client
    run = client.run_id(ticket := client.submit("Delegate."))
    wait_for(lambda: len(lines(notes)) == 2)
    client.cancel(run)
    assert client.wait(ticket, 30).state == "cancelled"
    assert [client.show(child).state for child in children_of(client, run)] == ["cancelled"] * 2
    wait_for((tmp_path / "notes.stopped").exists)


@pytest.mark.asyncio
async def test_any_nats_client_can_answer_and_is_told_when_that_does_not_count(server, model, make_agent, tmp_path):
    model.script = [call("note", path=str(tmp_path / "notes")), "Done."]
    settings = '[approval]\nrequire = ["note"]\napprovers = ["lead"]'
    agent = make_agent({"headrace.toml": settings, "tools/notes.py": TOOLS})
    async with hosted(server.url, model, agent) as client, await nats.connect(server.url) as connection:
        jetstream = connection.jetstream()
        results, refusals = (
            await jetstream.subscribe("headrace.results"),
            await connection.subscribe("headrace.refused.*"),
        )
        await jetstream.publish("headrace.tasks", b'{"task_id": "t", "text": "Go."}')
        waiting = json.loads((await results.next_msg(30)).data)
        (request,) = waiting["requests"]
        assert (waiting["state"], request["kind"]) == ("waiting", "approval")

        async def answer(**fields):
            fields = {"run_id": waiting["run_id"], "request_id": request["request_id"]} | fields
            return (await jetstream.publish("headrace.answers", json.dumps(fields).encode())).seq

        async def refusal(**fields):
            seq = await answer(**fields)
            message = await refusals.next_msg(30)
            assert message.subject == f"headrace.refused.{seq}"
            return json.loads(message.data)["error"]

        assert "The approvers are: lead" in await refusal(approved=True, principal="other")
        assert "Approve it or deny it" in await refusal(text="yes", principal="lead")
        assert "approved" in await refusal(approved="yes")
        assert "no run" in await refusal(run_id="nope", approved=True)
        assert not [
            entry for entry in (await client.show(waiting["run_id"])).entries if isinstance(entry.body, CallTool)
        ]
        await answer(approved=True, principal="lead")
        assert json.loads((await results.next_msg(30)).data)["response"] == "Done."
        assert "already decided" in await refusal(approved=False, principal="lead")
    assert lines(tmp_path / "notes") == ["x"]


@pytest.mark.asyncio
async def test_of_many_answers_at_once_exactly_one_counts(server, model):
    model.script = lambda request: request.texts("tool")[0] if request.step else call("ask_human", question="Who?")
    async with hosted(server.url, model) as client:
        waiting = await client.run("Go.", 30)
        request_id = waiting.requests[0].request_id
        tries = [client.answer(waiting.run_id, str(n), request_id) for n in range(10)]
        outcomes = await asyncio.gather(*tries, return_exceptions=True)
        (winner,) = [str(n) for n, outcome in enumerate(outcomes) if not isinstance(outcome, UsageError)]
        assert (await client.wait(waiting.task_id, 30)).response == winner


def test_a_request_too_large_for_a_message_can_still_be_decided(headrace_stack, make_agent):
    content = "x" * 1_100_000
    agent = make_agent({"headrace.toml": '[approval]\nrequire = ["write_file"]'})
    stack = headrace_stack([call("write_file", path="f", content=content), "Done."], agent)
    waiting = stack.client.run("Write.", 60)
    assert waiting.requests[0].arguments["content"] == content
    stack.client.approve(waiting.run_id)
    assert stack.client.wait(waiting.task_id, 60).response == "Done."
