"""A real host, killed inside each kind of call."""

from headrace import BlockingClient
from headrace.run.workers import UNKNOWN
from headrace.testing import call
from tests.support.waiting import lines, wait_for

AGENT = """
import os
import pathlib
import signal

import headrace

LOG = pathlib.Path(os.environ["CALL_LOG"])


def visit(name, scope, *, die=True):
    again = f"{name} " in LOG.read_text()
    with LOG.open("a") as file:
        file.write(f"{name} {scope.idempotency_key}\\n")
    if die and not again:
        os.kill(os.getpid(), signal.SIGKILL)


def setup(scope):
    scope.exec("echo once >> marks")
    visit("setup", scope)


def prepare_step(scope):
    return None if scope.steps else headrace.NextStep(history=[headrace.Note("Rewritten.")])


def on_complete(scope, answer):
    visit("on_complete", scope, die=False) if scope.continuations == 0 else visit("refusal", scope)
    return "Again."


@headrace.tool(replay_safe=True)
def safe(scope: headrace.Scope) -> str:
    visit("replayed", scope)
    return scope.exec("cat marks").output


def unsafe(scope: headrace.Scope) -> None:
    visit("lost", scope)


def loop(scope):
    visit("loop", scope)
    return "From the child."


agent = headrace.Agent(
    setup=setup,
    prepare_step=prepare_step,
    on_complete=on_complete,
    tools=[safe, unsafe],
    agents=[headrace.Agent(name="child", loop=loop)],
    limits={"max_continuations": 1},
)
"""


def test_interrupted_callbacks_and_safe_tools_repeat_and_nothing_else_does(cli, model, server, make_agent, tmp_path):
    log = tmp_path / "calls"
    log.touch()
    cli.env["CALL_LOG"] = str(log)
    model.script = [call("safe") + call("unsafe") + call("child", task="Speak."), "One.", "Two."]
    where = ("--nats", server.url, "--data", tmp_path / "data", "--agent", make_agent({"agent.py": AGENT}))
    host = cli.spawn("actor", "host", *where)
    cli.serve("up", *where, "--model", "openai/scripted", "--without", "host")
    with BlockingClient.connect(server.url) as client:
        ticket = client.submit("Go.")
        for _ in range(5):
            assert wait_for(host.poll) == -9, host.err.read_text()
            host = cli.spawn("actor", "host", *where)
        result = client.wait(ticket, 60)

    assert (result.state, result.reason) == ("failed", "continuation_limit")
    calls = [line.split()[0] for line in lines(log)]
    assert calls == [*["setup"] * 2, *["replayed"] * 2, "lost", *["loop"] * 2, "on_complete", *["refusal"] * 2]
    assert len(set(lines(log))) == len(set(calls))
    assert model.requests[-1].texts("tool") == ["once\n", UNKNOWN, "From the child."]
    assert model.requests[-1].texts("user") == ["Rewritten.", "Again."]
    assert len(model.requests) == 3


def test_a_custom_loop_runs_with_no_model_and_no_key(cli, make_agent):
    cli.env.clear()
    folder = make_agent({"agent.py": "import headrace\nagent = headrace.Agent(loop=lambda scope: scope.text[::-1])"})
    assert cli.json("run", "--agent", folder, "draw")["response"] == "ward"
