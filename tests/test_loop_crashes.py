"""One turn through every part of the loop, whose only process is killed with SIGKILL inside each of them."""

import os
import signal

import pytest

from headrace import BlockingClient
from headrace.testing import call
from tests.support.waiting import lines, wait_for

AGENT = '''
import dataclasses
import os
import pathlib
import signal

import headrace


def reach(place):
    """The first time that a place is reached, the process dies there."""
    log = pathlib.Path(os.environ["PLACES"])
    first = place not in log.read_text().split()
    with log.open("a") as file:
        file.write(place + "\\n")
    if first:
        os.kill(os.getpid(), signal.SIGKILL)


@dataclasses.dataclass
class Order:
    size: str


@headrace.tool(approval=lambda: reach("predicate") or False, replay_safe=True)
def pick_size() -> headrace.Question:
    reach("suspending")
    return headrace.Question("Which size?")


def prepare(scope):
    if scope.steps == 1:
        reach("prepare_step")
        return headrace.NextStep(history=[*scope.history, headrace.Note("Be brief.")])


worker = headrace.Agent(
    name="worker",
    instructions="Work.",
    tools=[pick_size],
    system_prompt=lambda scope: reach("system_prompt") or "It is Monday.",
    prepare_step=prepare,
    repair=lambda scope, made, error: reach("repair") or headrace.Call("pick_size", {}),
    on_step_end=lambda scope, step: reach("on_step_end") if step.results else None,
    stop_when=lambda scope: reach("stop") or False,
)
opener = headrace.Agent(name="opener", instructions="Open.")
stages = headrace.Agent(name="stages", pipeline=[opener, worker])
agent = headrace.Agent(route=[stages], choose=lambda scope: reach("choose") or stages, output=Order)
'''
PLACES = ["choose", "system_prompt", "repair", "predicate", "suspending", "on_step_end", "stop", "prepare_step"]


@pytest.mark.timeout(240)
def test_a_workflow_goes_on_after_a_kill_in_each_callback_and_pays_for_no_stored_reply_again(
    cli, model, server, make_agent, tmp_path
):
    places, attached = tmp_path / "places", tmp_path / "note.txt"
    places.touch()
    attached.write_text("The customer is tall.")
    cli.env["PLACES"] = str(places)
    folder = make_agent({"agent.py": AGENT})
    (folder / "instructions.md").unlink()
    process = None

    def script(request):
        if request.texts("system")[0].startswith("Open."):
            return "Opened."
        if request.step == 2 and len(model.requests) == 4:  # While the answer that did not fit is asked for again.
            os.kill(process.pid, signal.SIGKILL)
        return [call("pick_sise"), '{"size": 7}', '{"size": "L"}'][request.step]

    def keep_up():
        nonlocal process
        if process is None or process.poll() is not None:
            assert process is None or process.returncode == -signal.SIGKILL, process.err.read_text()
            process = cli.spawn("up", *where, "--without", "executor")

    model.script = script
    where = ("--nats", server.url, "--agent", folder, "--model", "openai/scripted")
    cli("publish", *where)
    with BlockingClient.connect(server.url) as client:
        ticket = client.submit("Order a coat.", files=[attached])
        waiting = wait_for(lambda: keep_up() or client.result(ticket), 120)
        client.answer(waiting.run_id, "L")
        result = wait_for(lambda: keep_up() or client.result(ticket), 120)

    assert (result.state, result.output, result.usage.output_tokens) == ("completed", {"size": "L"}, 4 * 5)
    assert lines(places) == [place for place in PLACES for _ in range(2)]
    assert [request.step for request in model.requests] == [0, 0, 1, 2, 2]
    first, last = model.requests[0], model.requests[-1]
    assert "The customer is tall." in str(first.messages)
    assert ("It is Monday." in last.texts("system")[0], last.texts("tool")) == (True, ["L"])
    assert "".join(last.texts("user")).count("Be brief.") == 1


def test_a_budget_holds_across_a_kill(cli, model, server, make_agent):
    def script(request):
        if len(model.requests) == 2:
            first.kill()
        return call("list_files")

    model.script = script
    folder = make_agent({"headrace.toml": "[limits.run]\nmax_tokens = 45"})
    up = ("up", "--nats", server.url, "--agent", folder, "--model", "openai/scripted")
    first = cli.serve(*up)
    with BlockingClient.connect(server.url) as client:
        ticket = client.submit("Look around.")
        first.wait(60)
        cli.serve(*up)
        result = client.wait(ticket, 60)
    assert (result.reason, result.usage.input_tokens + result.usage.output_tokens) == ("run_token_budget", 45)


def test_an_interrupted_callback_may_run_other_commands_the_second_time(cli, model, server, make_agent, tmp_path):
    source = AGENT.partition("@dataclasses")[0] + (
        "def setup(scope):\n"
        "    scope.exec(f'echo {os.getpid()}')\n"
        "    scope.exec('true')\n"
        "    reach('setup')\n"
        "agent = headrace.Agent(setup=setup)\n"
    )
    (tmp_path / "places").touch()
    cli.env["PLACES"] = str(tmp_path / "places")
    model.script = ["Done."]
    up = ("up", "--nats", server.url, "--agent", make_agent({"agent.py": source}), "--model", "openai/scripted")
    first = cli.serve(*up)
    with BlockingClient.connect(server.url) as client:
        ticket = client.submit("Go.")
        assert first.wait(60) == -signal.SIGKILL
        cli.serve(*up)
        assert client.wait(ticket, 60).response == "Done."
