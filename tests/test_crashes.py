"""Real processes, killed and frozen in the middle of a run."""

import asyncio
import signal
import threading
from collections import Counter

from headrace import BlockingClient
from headrace.messages.entries import Returned, Started, Unknown
from headrace.run.workers import UNKNOWN
from headrace.testing import call
from tests.support.waiting import bodies, lines, wait_for

MODEL = ("--model", "openai/scripted")


def test_killing_each_actor_and_the_server_loses_nothing_and_repeats_no_command(cli, model, server, tmp_path):
    where = ("--nats", server.url, "--data", tmp_path / "data")
    held = {step: threading.Event() for step in (3, 7, 15)}

    async def script(request):
        while request.step in held and not held[request.step].is_set():
            await asyncio.sleep(0.01)
        hang = "; sleep 600" if request.step == 11 else ""
        return (
            call("bash", command=f"echo {request.step} | tee -a log >> ~/log{hang}") if request.step < 20 else "Twenty."
        )

    model.script = script
    cli("publish", *where, *MODEL)
    actors = {kind: cli.spawn("actor", kind, *where) for kind in ("supervisor", "model", "executor")}
    for process in actors.values():
        cli.ready(process)

    def kill(kind):
        actors[kind].kill()
        actors[kind].wait()
        actors[kind] = cli.spawn("actor", kind, *where)

    with BlockingClient.connect(server.url) as client:
        ticket = client.submit("Count.")
        run = client.run_id(ticket)
        log = tmp_path / "data" / "private" / run / "home" / "log"

        def asked_for(step):
            wait_for(lambda: any(request.step == step for request in model.requests))

        asked_for(3)
        kill("supervisor")
        held[3].set()
        asked_for(7)
        kill("model")
        held[7].set()
        wait_for(lambda: "11" in lines(log))
        kill("executor")
        asked_for(15)
        held[15].set()
        wait_for(lambda: "15" in lines(log))
        server.kill()
        server.start()
        result = client.wait(ticket, 90)

        assert (result.state, result.response) == ("completed", "Twenty.")
        assert lines(log) == [str(step) for step in range(20)]
        assert client.read_file(run, "log").split() == [b"%d" % step for step in range(20) if step != 11]
        assert bodies(client, run, Unknown) == [Unknown("12.1")]
    assert model.requests[-1].texts("tool")[11].startswith(UNKNOWN)
    paid_twice = {step for step, count in Counter(request.step for request in model.requests).items() if count > 1}
    assert paid_twice == {7}, "only the reply that was never journalled is asked for again"


def two_executors(cli, server, tmp_path):
    up = cli.spawn("up", "--nats", server.url, "--without", "executor", *MODEL)
    executors = [cli.spawn("actor", "executor", "--nats", server.url, "--data", tmp_path / name) for name in "ab"]
    for process in (up, *executors):
        cli.ready(process)
    return dict(zip("ab", executors, strict=True))


def test_a_command_that_outlasts_the_lease_is_not_started_again(cli, model, server, tmp_path):
    model.script = [call("bash", command="sleep 7; echo x >> f"), call("bash", command="cat f"), "Done."]
    two_executors(cli, server, tmp_path)
    with BlockingClient.connect(server.url) as client:
        result = client.run("Wait.", 60)
        assert len(bodies(client, result.run_id, Started)) == 2
        assert not bodies(client, result.run_id, Unknown)
    assert [lines(path) for path in tmp_path.glob("[ab]/workspaces/*/f")] == [["x"]]
    assert "x" in model.requests[-1].texts("tool")[1]


def test_a_frozen_executor_is_superseded_and_cannot_commit(cli, model, server, tmp_path):
    command = "echo x >> ~/ran; touch f; until [ -e go ]; do sleep 0.05; done"
    model.script = [call("bash", command=command), "Gave up.", call("bash", command="[ -e f ] || echo undone"), "Done."]
    executors = two_executors(cli, server, tmp_path)
    with BlockingClient.connect(server.url) as client:
        ticket = client.submit("Wait.")
        (written,) = wait_for(lambda: list(tmp_path.glob("[ab]/workspaces/*/f")))
        frozen = executors[written.relative_to(tmp_path).parts[0]]
        frozen.send_signal(signal.SIGSTOP)
        written.with_name("go").touch()
        run = client.wait(ticket, 60).run_id
        frozen.send_signal(signal.SIGCONT)

        assert client.run("Go on.", 60, run_id=run).response == "Done."
        assert bodies(client, run, Unknown) == [Unknown("1.1")]
        assert {outcome.call for outcome in bodies(client, run, Returned)} & {"1.1", "3.1"} == {"3.1"}
    assert [lines(path) for path in tmp_path.glob("[ab]/private/*/home/ran")] == [["x"]]
    assert model.requests[-1].texts("tool")[-1].startswith("undone")


def test_a_standby_takes_over_from_a_killed_process_with_no_restart(cli, model, agent, tmp_path):
    notes, go = tmp_path / "notes", tmp_path / "go"
    model.script = [call("bash", command="echo 1 >> f"), call("note", path=str(notes), until=str(go))]
    model.script += [call("bash", command="echo 2 >> f; cat f"), "Done."]
    first = cli.serve("up", "--agent", agent, *MODEL)
    with BlockingClient.connect(agent=agent) as client:
        ticket = client.submit("Go.")
        wait_for(notes.exists)
        cli.serve("up", "--agent", agent, *MODEL)
        first.kill()
        assert client.wait(ticket, 60).state == "completed"
    assert lines(notes) == ["x"]
    assert model.requests[-1].texts("tool")[1] == UNKNOWN
    assert "1\n2" in model.requests[-1].texts("tool")[2]


def test_sigterm_lets_the_call_in_progress_end(cli, model, agent, server, tmp_path):
    notes, go = tmp_path / "notes", tmp_path / "go"
    model.script = [call("note", path=str(notes), until=str(go)), "Done."]
    where = ("--nats", server.url, "--agent", agent)
    cli.serve("up", *where, *MODEL, "--without", "host,executor")
    host = cli.serve("actor", "host", *where)
    with BlockingClient.connect(server.url) as client:
        ticket = client.submit("Go.")
        wait_for(notes.exists)
        host.terminate()
        wait_for(lambda: "Draining" in host.err.read_text())
        go.touch()
        assert host.wait(30) == 0
        assert client.wait(ticket, 30).state == "completed"
    assert model.requests[-1].texts("tool") == ["oo"]


def test_the_drain_has_a_limit_even_for_a_tool_that_cannot_be_stopped(cli, model, make_agent, server, tmp_path):
    source = "import headrace, threading\n@headrace.tool\ndef hang(path: str) -> None:\n"
    agent = make_agent({"tools/t.py": source + "    open(path, 'w').close()\n    threading.Event().wait()\n"})
    model.script = [call("hang", path=str(tmp_path / "began")), "Done."]
    up = ("up", "--nats", server.url, "--agent", agent, *MODEL, "--without", "executor")
    first = cli.serve(*up, "--drain-secs", "0.2")
    with BlockingClient.connect(server.url) as client:
        ticket = client.submit("Go.")
        wait_for((tmp_path / "began").exists)
        first.terminate()
        assert first.wait(20) == 0
        cli.serve(*up)
        assert client.wait(ticket, 30).state == "completed"
    assert model.requests[-1].texts("tool") == [UNKNOWN]
