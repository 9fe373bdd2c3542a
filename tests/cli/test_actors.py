import socket

from headrace import BlockingClient
from headrace.testing import call
from tests.support.waiting import wait_for


def test_actors_are_listed_and_one_is_drained_by_its_name(cli, model, make_agent, server, tmp_path):
    hold = "touch ~/began; until [ -e ~/go ]; do sleep 0.02; done; echo kept > f"
    model.script = [call("bash", command=hold), call("bash", command="cat f"), "Done."]
    agent, at = make_agent({"headrace.toml": 'pools.executor = "gpu"'}), ("--nats", server.url)
    executor = ("actor", "executor", *at, "--pool", "gpu", "--capacity", 3, "--data")
    up = cli.spawn("up", *at, "--agent", agent, "--model", "openai/scripted", "--without", "executor")
    first = cli.serve(*executor, tmp_path / "a", "--name", "rack 1")
    standby = cli.serve(*executor, tmp_path / "a", "--name", "spare")
    cli.ready(up)
    with BlockingClient.connect(server.url) as client:
        ticket = client.submit("Go.")
        (began,) = wait_for(lambda: list(tmp_path.glob("a/private/*/home/began")))
        listed = cli.json("actors", *at, "--wait-secs", 1.5)
        seen = {(each["name"], each["kind"], each["pool"], each["state"], each["busy"]) for each in listed["actors"]}
        assert seen >= {
            ("rack 1", "executor", "gpu", "up", 1),
            ("spare", "executor", "gpu", "standby", None),
            (socket.gethostname(), "supervisor", "all", "up", None),
            (socket.gethostname(), "model", "default", "up", None),
        }
        assert {"name": "executor", "pool": "gpu", "waiting": 0, "taken": 1} in listed["queues"]
        assert "1/3" in cli("actors", *at).stdout
        assert "rack 1, spare" in cli("actors", "drain", "rack", *at, status=2).stderr
        cli.serve(*executor, tmp_path / "b", "--name", "rack 2")
        assert cli("actors", "drain", "spare", *at).stdout == "spare has stopped: executor.\n"
        assert "is draining" in cli("actors", "drain", "rack 1", "--no-wait", *at).stdout
        began.with_name("go").touch()
        result = client.wait(ticket, 60)
    assert (first.wait(30), standby.wait(30)) == (0, 0)
    assert model.requests[-1].texts("tool")[1].startswith("kept\n")
    shown = cli("show", result.run_id, *at).stdout
    assert shown.index("On executor rack 1.") < shown.index("On executor rack 2.")
