import pytest

from headrace import BlockingClient
from headrace.testing import call
from tests.support.waiting import lines, wait_for

MODEL = ("--model", "openai/scripted")
TOOL = """
import headrace


@headrace.tool(approval=True)
def pay(path: str) -> str:
    with open(path, "a") as file:
        file.write("{0}\\n")
    return "paid by {0}"
"""


@pytest.fixture
def version(make_agent):
    def make(name):
        files = {"instructions.md": name, "headrace.toml": 'name = "till"', "tools/pay.py": TOOL.format(name)}
        return "--agent", make_agent(files, name)

    return make


@pytest.fixture
def client(cli, server):
    cli.env["NATS_URL"] = server.url
    with BlockingClient.connect(server.url) as connected:
        yield connected


def test_a_turn_keeps_its_revision_and_an_approval_never_runs_newer_code(cli, client, model, version, tmp_path):
    log = tmp_path / "log"

    def script(request):
        if any(result.startswith("paid") for result in request.texts("tool")):
            return f"{request.texts('system')[0][:2]}: {request.texts('tool')[-1]}"
        return call("pay", path=str(log))

    model.script = script
    old = cli.serve("up", *version("v1"), "--without", "executor", *MODEL)
    kept, approved_first, moved_first = (client.run("Pay.") for _ in range(3))
    cli.serve("up", *version("v2"), "--without", "executor", *MODEL)
    assert client.wait(client.approve(kept.run_id)).response == "v1: paid by v1"

    old.kill()
    old.wait()
    run = approved_first.run_id
    client.approve(run)
    assert [stall.missing for stall in wait_for(lambda: client.show(run).stalls)] == ["host"]
    assert f"To go on: headrace move {run}" in cli("show", run).stdout
    tail = cli.spawn("tail", run)
    wait_for(lambda: f"headrace move {run}" in tail.err.read_text())
    assert cli.json("move", "--stalled")["run_id"] == run
    assert tail.wait(30) == 0
    assert "Moved to revision" in tail.out.read_text()

    cli("move", moved_first.run_id)
    (stale,) = moved_first.requests
    assert "withdrawn" in cli("approve", moved_first.run_id, "--request", stale.request_id, status=2).stderr
    for before in (approved_first, moved_first):
        again = client.wait(before.task_id)
        assert again.state == "waiting" and again.requests[0].request_id != before.requests[0].request_id
    assert lines(log) == ["v1"]
    assert client.wait(client.approve(run)).response == "v2: paid by v2"
    assert [(each["current"], each["hosted"]) for each in cli.json("revisions")] == [(True, True), (False, False)]


def test_rollback_goes_back_step_by_step_and_no_replica_undoes_it(cli, client, version):
    folders = [version(name) for name in ("v1", "v2", "v3")]
    v1, v2, v3 = (cli.json("publish", *folder, *MODEL)["revision"] for folder in folders)
    rolled = cli("rollback")
    assert v2 in rolled.stdout and "No host has its code" in rolled.stderr
    cli.serve("up", *folders[2], "--without", "executor,model", *MODEL)
    assert [line.split()[0] for line in cli("revisions").stdout.splitlines() if "current" in line] == [v2]
    assert client.rollback().revision == v1
    assert v3 in cli("rollback", status=2).stderr
    assert client.rollback("TILL", to=v3[:6]).revision == v3


def test_a_wait_says_which_actor_is_missing(cli, client, model):
    model.script = [call("bash", command="true"), "Done."]
    up = cli.serve("up", "--without", "executor,model", "--log-activity", *MODEL)
    waiting = cli.spawn("submit", "A secret.", "--wait")
    for kind in ("model", "executor"):
        wait_for(lambda kind=kind: f"To go on: headrace actor {kind}" in waiting.err.read_text())
        cli.spawn("actor", kind)
    assert waiting.wait(60) == 0
    wait_for(lambda: "state='completed'" in up.err.read_text())
    assert "tool='bash'" in up.err.read_text() and "secret" not in up.err.read_text()
