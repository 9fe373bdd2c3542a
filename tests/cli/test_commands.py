import json
import re

from headrace.bus.embedded import EmbeddedServer
from headrace.bus.embedded.home import default_data
from headrace.testing import Reply, call
from tests.support.waiting import wait_for

MODEL = ("--model", "openai/scripted")


def test_init_makes_an_agent_that_runs_and_overwrites_nothing(cli, model):
    model.script = lambda request: request.texts("tool")[0] if request.step else call("current_time")
    assert len(cli.json("init", "my agent")["created"]) == 4
    (cli.folder / "my agent" / "instructions.md").write_text("Mine.")
    assert cli.json("init", "my agent")["created"] == []
    assert re.match(r"\d{4}-.*\+00:00", cli("run", "Time?", "--agent", "my agent", *MODEL).stdout)
    assert model.requests[0].texts("system")[0].startswith("Mine.")


def test_submit_and_tail_find_the_server_of_up(cli, model, make_agent):
    model.script = [call("bash", command="echo hello"), Reply("All is well.", word_secs=0.02)]
    cli.serve("up", "--agent", make_agent(), *MODEL)
    everything = cli.spawn("tail", "--cursor", "start")
    run = cli("submit", "Check.").stdout.strip()
    events = [json.loads(line) for line in cli("tail", run, "--json").stdout.splitlines()]
    stored = [event for event in events if event["at"]]
    assert [event["body"]["type"] for event in stored] == [
        *("submitted", "call_model", "replied", "call_tool", "started", "returned"),
        *("call_model", "replied", "reported"),
    ]
    assert cli("tail", run, "--cursor", stored[-3]["cursor"]).stdout.startswith("All is well.\ncompleted")
    wait_for(lambda: f"{run} completed" in everything.out.read_text())
    assert f"{run} All is well.\n" in everything.out.read_text()


def test_a_task_submitted_with_nothing_up_waits_on_disk(cli, model):
    model.script = ["Late."]
    assert "is stored" in cli("submit", "Hello.", "--task-id", "t").stderr
    cli.serve("up", *MODEL)
    assert cli("submit", "Hello.", "--task-id", "t", "--wait").stdout == "Late.\n"
    assert "one of: general" in cli("submit", "Hello.", "--to", "nobody", status=3).stderr
    assert len(model.requests) == 1


def test_restarting_an_old_replica_does_not_undo_a_release(cli, model, make_agent, server):
    model.script = lambda request: request.texts("system")[0][:2]
    old, new = (make_agent({"instructions.md": name, "headrace.toml": 'name = "a"'}, name) for name in ("v1", "v2"))
    where = ("--nats", server.url)
    for folder in (old, new, old):
        replica = cli.serve("up", *where, "--agent", folder, "--without", "executor", *MODEL)
    assert "headrace publish" in replica.err.read_text()
    assert cli("submit", "Which?", "--wait", *where).stdout == "v2\n"
    cli("publish", *where, "--agent", old, *MODEL)
    assert cli("submit", "Which?", "--wait", *where).stdout == "v1\n"


def test_doctor_says_what_works_and_what_to_do(cli):
    assert {finding["check"]: finding["ok"] for finding in cli.json("doctor", *MODEL)} == dict.fromkeys(
        ["agent", "model", "server", "sandbox"], True
    )
    cli.env = {}
    assert re.search(r"FAIL model .*OPENAI_API_KEY", cli("doctor", status=3).stdout)


def test_undoing_an_edit_takes_effect_and_a_bare_publish_adds_no_agent(cli, model, make_agent):
    model.script = lambda request: request.texts("system")[0][:2]
    for version in ("v1", "v2", "v1"):
        cli.stop()
        cli.serve("up", "--agent", make_agent({"instructions.md": version}), "--without", "executor", *MODEL)
    cli("publish", *MODEL)
    wait_for(lambda: not EmbeddedServer(default_data()).is_running)
    assert cli("submit", "Which?", "--wait").stdout == "v1\n"
