import getpass
import json
import re

import pytest

from headrace.testing import Raw, call
from tests.support.hosting import TOOLS
from tests.support.terminal import Terminal
from tests.support.waiting import lines

MODEL = ("--model", "openai/scripted")
GATED = {"tools/notes.py": TOOLS, "headrace.toml": '[approval]\nrequire = ["note"]\n'}


def last_results(request):
    return " / ".join(request.texts("tool"))


@pytest.fixture
def at(cli, server):
    """Commands share a server on which no actor is up, which spares each the start of its own."""
    cli.env["NATS_URL"] = server.url
    return lambda folder: ("--agent", folder)


def test_with_nothing_up_a_run_waits_is_approved_and_goes_on(cli, model, make_agent, tmp_path):
    agent, log = ("--agent", make_agent(GATED)), tmp_path / "log"
    both = call("note", path=str(log), text="one") + call("note", path=str(log), text="two")
    model.script = lambda request: last_results(request) if request.step else both
    waiting = cli("run", "Go.", *agent, *MODEL, status=4)
    assert waiting.stdout == ""
    (run, first), (_, second) = re.findall(r"headrace approve (\w+) --request (\w+) --agent", waiting.stderr)
    assert f"headrace run --resume {run} --agent" in waiting.stderr

    assert re.search(rf"(?s)2 open approvals.*{first}.*{second}", cli("approve", run, *agent, status=2).stderr)
    denied = cli("deny", run, "Too much.", "--request", second, "--as", "lead", *agent)
    assert re.search(r'(?s)"text": "two".*Denied by lead:\n  \| Too much\.', denied.stdout)
    approved = cli("approve", run, *agent)
    assert re.search(rf'(?s){first}.*"text": "one".*Approved by {getpass.getuser()}\.', approved.stdout)
    assert f"headrace run --resume {run}" in approved.stderr
    assert "already decided" in cli("approve", run, *agent, status=2).stderr
    assert lines(log) == []

    assert re.fullmatch(r"oo / .*Denied by lead: Too much\.\n", cli("run", "--resume", *agent).stdout)
    assert lines(log) == ["one"]
    assert re.search(rf"(?s)Approval {first}.*waiting.*{second}: Denied by lead", cli("show", run, *agent).stdout)


def test_a_terminal_is_asked_inline_and_sees_the_whole_arguments(cli, model, make_agent, tmp_path, at):
    log, text = tmp_path / "log", "a" * 3000 + "\x1b[31m\u200b\u202eend"
    model.script = [
        call("ask_human", question="Which colour?"),
        call("note", path=str(log), text=text),
        call("note", path=str(log), text="refused"),
        call("note", path=str(log), text="left open"),
    ]
    agent = at(make_agent(GATED))
    killed = Terminal(cli, "run", "Go.", *agent, *MODEL).shows("Answer:").process
    killed.kill()
    killed.wait()
    terminal = Terminal(cli, "run", "--resume", *agent)
    terminal.shows("| Which colour?").shows("Answer:").type("Blue\ny\n")
    terminal.shows("Approve?").type("yes if it is short\n")
    assert "a" * 3000 + r"\u001b[31m\u200b\u202eend" in terminal.text.replace("\n  : ", "")
    terminal.shows("Approve?", 2)
    assert lines(log) == []
    terminal.type("y\n")
    terminal.shows("Approve?", 3).type("n Not that.\n")
    terminal.shows("Approve?", 4).type("\x04")
    terminal.shows("headrace run --resume")
    assert terminal.status() == 4
    assert lines(log) == [text]
    assert re.fullmatch(r"Blue / oo / .*Denied by .*: Not that\.", last_results(model.requests[-1]))
    assert b"\x1b" not in terminal.seen


def test_a_childs_question_and_an_expiry_work_under_run(cli, model, make_agent, at):
    files = {"agents/scout/instructions.md": "Scout.", "agents/scout/headrace.toml": 'description = "Scouts."'}

    def script(request):
        if request.step:
            return last_results(request)
        parent = request.texts("system")[0].startswith("Help.")
        return call("scout", task="Look.") if parent else call("ask_human", question="Where?")

    model.script = script
    agent = at(make_agent(files))
    run = cli.json("run", "Go.", *agent, *MODEL, status=4)["run_id"]
    (child,) = cli.json("show", run)["children"]
    assert f"child of run {run}" in cli("answer", child, "North.", status=2).stderr
    cli("answer", run, "North.")
    assert cli.json("show", child)["state"] == "running"
    resumed = cli("run", "--resume", run, *agent)
    assert resumed.stdout == "North.\n"
    assert f"(run {child}) completed: North." in resumed.stderr

    hasty = at(make_agent(files | {"headrace.toml": "[approval]\nexpire_secs = 1.5"}, "hasty"))
    terminal = Terminal(cli, "run", "Go.", *hasty, *MODEL).shows("Nobody answered in time.")
    assert terminal.status() == 0


def test_a_run_of_the_run_command_can_be_retried_sent_to_cleared_and_retired(cli, model, tmp_path, at):
    model.script = [Raw('{"error": {"message": "No."}}', 400, {"Content-Type": "application/json"})]
    run = cli.json("run", "First.", *MODEL, status=1)["run_id"]
    model.script = lambda request: f"{len(request.texts('user'))} heard."
    assert cli("retry", run).stdout == "1 heard.\n"
    assert "is completed" in cli("retry", run, status=2).stderr
    (tmp_path / "facts.TXT").write_text("The sky is green.")
    assert cli("send", run, "Second.", "--file", tmp_path / "facts.TXT").stdout == "2 heard.\n"
    assert "The sky is green." in json.dumps(model.requests[-1].messages)
    assert cli.json("compact", run)["reason"] == "compacted"
    assert cli.json("clear", run)["reason"] == "cleared"

    model.script = [call("ask_human", question="Sure?")]
    cli("send", run, "Third.", status=4)
    assert model.requests[-1].texts("user") == ["Third."]
    assert cli.json("send", run, "No.", "--on-busy", "refuse", status=1)["reason"] == "run_busy"
    assert "Sure?" in cli("send", run, "Behind.", "--wait", status=4).stderr
    cli("answer", run, "Yes.")
    assert f"headrace run --resume {run}" in cli("send", run, "Last.", "--wait", status=3).stderr
    cli("retire", run)
    assert cli.json("runs")[0]["state"] == "retired"
    assert re.search(r"(?s)facts\.TXT.*\(compact\).*Compacting.*\(clear\).*Retired\.", cli("show", run).stdout)


def test_a_run_whose_tools_changed_goes_on_only_when_moved_and_loses_its_approval(cli, model, make_agent, tmp_path, at):
    folder, log = make_agent(GATED), tmp_path / "log"
    model.script = lambda request: last_results(request) if request.step else call("note", path=str(log))
    run = cli.json("run", "Go.", *at(folder), *MODEL, status=4)["run_id"]
    cli("approve", run)
    assert f"headrace run --resume {run} --move" in cli("move", run, status=2).stderr
    (folder / "tools/notes.py").write_text(TOOLS + "\nNEW = True\n")
    assert "--move" in cli("run", "--resume", *at(folder), status=3).stderr
    assert "the agent was upgraded" in cli("run", "--resume", "--move", *at(folder)).stdout
    assert lines(log) == []
