"""Forking on a key that cannot do a supervisor's work."""

from tests.support.keys import KeyedServer
from tests.support.waiting import wait_for


def test_a_fork_with_no_supervisor_up_is_refused_or_says_what_it_waits_for(cli, model, tmp_path):
    model.script = ["Done."]
    with KeyedServer(tmp_path) as keyed:
        keyed.provision()
        cli.env |= keyed.env("up")
        up = cli.serve("actor", "supervisor,model", "--model", "openai/scripted")
        cli.env |= keyed.env("operator")
        run = cli.json("submit", "--wait", "Go.")["run_id"]
        up.kill()
        assert "There is no run 'nope'" in cli("fork", "nope", status=2).stderr
        fork = cli.spawn("fork", run)
        wait_for(lambda: "waits for a supervisor" in fork.err.read_text())
