import asyncio
import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest

from headrace.run.workers import UNKNOWN
from headrace.testing import Raw, Reply, call
from tests.support.processes import COMMAND, free_port
from tests.support.waiting import lines, wait_for

MODEL = ("--model", "openai/scripted")


def test_a_pipe_gets_the_answer_alone_and_the_run_can_be_read_with_nothing_up(cli, model):
    model.script = [Reply("Looking.") + call("bash", command="echo hello; exit 3"), "The answer."]
    done = cli("run", "Do it.", *MODEL)
    assert done.stdout == "The answer.\n"
    assert "$ echo hello; exit 3\n  hello" in done.stderr

    (run,) = cli.json("runs")
    assert (run["state"], run["text"]) == ("completed", "Do it.")
    assert re.search(rf"{run['run_id']}  completed  general .* Do it\.", cli("runs").stdout)
    for command in ("show", "tail"):
        assert re.search(r"(?s)> Do it.*Looking.*hello.*The answer.*completed", cli(command, run["run_id"]).stdout)
    assert cli.json("show", run["run_id"])["result"]["response"] == "The answer."


def test_json_is_one_result_and_nothing_else_even_if_a_tool_prints(cli, model, make_agent):
    source = "import os, headrace\nprint('a')\n@headrace.tool\ndef loud() -> None:\n    print('b'); os.system('echo c')"
    model.script = [call("loud"), "Done."]
    done = cli("run", "-", "--agent", make_agent({"tools/t.py": source}), *MODEL, "--json", input="\ufeffFrom stdin.")
    assert json.loads(done.stdout)["response"] == "Done."
    assert model.requests[0].texts("user") == ["From stdin."]


def test_a_terminal_gets_the_stream_once_and_no_escape_sequence_of_the_models(cli, model):
    model.script = [call("bash", command=r"printf '\033]0;title\007out'"), Reply("Fine \x1b[2J now.", word_secs=0.05)]
    ours, theirs = pty.openpty()
    environment = os.environ | cli.env | {"NO_COLOR": "1"}
    subprocess.run([*COMMAND, "run", "Go.", *MODEL], stdout=theirs, stderr=theirs, env=environment, check=True)
    screen = os.read(ours, 1 << 16).decode()
    assert screen.count(r"Fine \x1b[2J now.") == 1
    assert "\x1b" not in screen


def test_two_runs_at_once_both_work_and_take_nothing_of_each_others(cli, model):
    async def script(request):
        while len({each.headers["Authorization"] for each in model.requests}) < 2:
            await asyncio.sleep(0.01)
        return (
            request.texts("tool")[0] if request.step else call("bash", command=f"touch {request.texts('user')[0]}; ls")
        )

    model.script = script
    runs = {}
    for name in ("one", "two"):
        cli.env["OPENAI_API_KEY"] = name
        runs[name] = cli.spawn("run", name, *MODEL)
    for name, process in runs.items():
        assert process.wait(60) == 0
        assert re.findall("one|two", process.out.read_text()) == [name]
    assert all(request.headers["Authorization"] == f"Bearer {request.texts('user')[0]}" for request in model.requests)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_is_continued_in_place(cli, model, tmp_path, ending):
    project = tmp_path / "my project"
    project.mkdir()
    model.script = [
        call("bash", command="echo x >> f; sleep 600"),
        call("bash", command="echo y >> f"),
        "Done.",
        "More.",
    ]
    process = cli.spawn("run", "Go.", "--workspace", project, *MODEL)
    wait_for(lambda: lines(project / "f"))
    assert str(project) in cli("run", "Too.", "--workspace", project, *MODEL, status=2).stderr
    assert "No interrupted run" in cli("run", "--resume", status=2).stderr
    process.send_signal(ending)
    assert process.wait(30) == (130 if ending == signal.SIGINT else -ending)
    (run,) = cli.json("runs")
    if ending == signal.SIGINT:
        assert f"headrace run --resume {run['run_id']}" in process.err.read_text()

    assert cli("run", "--resume").stdout == "Done.\n"
    assert lines(project / "f") == ["x", "y"]
    assert model.requests[-1].texts("tool")[0] == UNKNOWN
    assert cli("run", "--resume", run["run_id"]).stdout == "Done.\n"
    assert cli("run", "--resume", run["run_id"], "And then?").stdout == "More.\n"
    assert "No interrupted run" in cli("run", "--resume", status=2).stderr


def test_cancel_ends_a_run_whether_or_not_its_command_is_alive(cli, model, tmp_path):
    model.script = [call("bash", command="touch began; sleep 600")]
    for alive in (True, False):
        data = ("--data", tmp_path / str(alive))
        process = cli.spawn("run", "Go.", *MODEL, *data, "--json")
        (began,) = wait_for(lambda data=data: list(data[1].glob("workspaces/*/began")))
        if not alive:
            process.kill()
        assert cli.json("cancel", began.parent.name, *data)["cancelled"]
        assert process.wait(30) == (1 if alive else -signal.SIGKILL)
        assert cli.json("runs", *data)[0]["state"] == "cancelled"


def test_a_bare_run_in_a_repository_suggests_the_flag(cli, model):
    model.script = ["Fine."]
    (cli.folder / ".git").mkdir()
    assert "--workspace ." in cli("run", "Go.", *MODEL).stderr


def test_a_failed_turn_exits_1(cli, model, make_agent):
    model.script = lambda request: call("list_files")
    agent = make_agent({"headrace.toml": "[limits]\nmax_steps = 2"})
    assert cli.json("run", "Go.", "--agent", agent, *MODEL, status=1)["reason"] == "out_of_iterations"


def test_a_wrong_key_is_one_clear_message(cli, model):
    model.script = [Raw('{"error": {"message": "Incorrect API key provided: scripted-key"}}', 401)]
    stderr = cli("run", "Go.", *MODEL, status=3).stderr
    assert "OPENAI_API_KEY" in stderr
    assert "scripted-key" not in stderr


@pytest.mark.parametrize(
    ("arguments", "status", "told"),
    [
        (("run",), 2, "Say what to do"),
        (("run", " ", *MODEL), 2, "not empty"),
        (("run", "x"), 3, "OPENAI_API_KEY"),
        (("run", "x", "--model", "opnai/gpt"), 3, "opnai"),
        (("run", "x", "--agent", "missing"), 3, "There is no folder missing"),
        (("run", "x", "--agent", "."), 3, "has no instructions.md"),
        (("run", "x", "--workspace", "missing", *MODEL), 2, "Correct --workspace"),
        (("run", "x", "--sandbox", "none", *MODEL), 2, "There is no sandbox"),
        (("run", "x", "--data", "/dev/null/data", *MODEL), 3, "Name another with --data"),
        (("run", "x", "--nats", "127.0.0.1:{port}", *MODEL), 3, "No NATS server answers"),
        (("runs", "--root", "a.b"), 2, "cannot name the root subject"),
        (("show", "a.*"), 2, "There is no run"),
        (("actor", "janitor"), 2, "The actors are"),
        (("actor", "host"), 2, "--agent"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, tuple) else "",
)
def test_bad_input_gets_one_line_that_names_the_cause(cli, arguments, status, told):
    if MODEL[0] not in arguments:
        cli.env = {}
    done = cli(*(argument.format(port=free_port()) for argument in arguments), status=status)
    (message,) = done.stderr.splitlines()
    assert told in message
    assert done.stdout == ""


def test_help_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "headrace", "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"litellm", "nats", "aiohttp", "trio"}
