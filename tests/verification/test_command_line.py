"""`run`'s exit status, and both forms of `verify`."""

import os
import subprocess

from headrace.testing import call
from tests.verification.conftest import CHECK, PROJECT

CONFIG = f'[verification]\ntest = ["{CHECK}"]\n'
GIT = "git init -q && git add -A && git -c user.name=t -c user.email=t@localhost commit -qm first"


def shell(folder, command):
    folder.mkdir(exist_ok=True)
    subprocess.run(["bash", "-ec", command], cwd=folder, check=True)


def test_a_runs_evidence_holds_for_a_copy_of_its_files_and_names_what_differs(cli, model, make_agent, tmp_path):
    work, copy = tmp_path / "work", tmp_path / "copy"
    shell(work, PROJECT + GIT)
    agent = ("--agent", make_agent({"headrace.toml": CONFIG}))

    def script(request):
        if request.step == 2:
            (work / "someone's notes.txt").write_text("Not the agent's.")
        return [call("bash", command="echo new > new.py"), call("bash", command=CHECK), "Done."][request.step]

    model.script = script
    result = cli.json("run", "Go.", "--model", "openai/scripted", "--workspace", work, *agent)
    assert result["verification"]["status"] == "fresh"
    verify = ("verify", "--run", result["run_id"], "--workspace", copy, *agent)

    shell(
        copy,
        f"cp -r {work}/* {work}/.gitignore .; mkdir out; touch out/built.js stray.png; {GIT.replace('-A', '*.py')}",
    )
    assert "holds for the files" in cli(*verify).stdout

    shell(copy, "echo evil > app.py; rm new.py; touch more.py")
    found = cli.json(*verify, status=1)
    assert [found[key] for key in ("holds", "changed", "added", "missing")] == [
        False,
        ["app.py"],
        ["more.py"],
        ["new.py"],
    ]


def test_run_exits_with_1_on_a_stale_check_and_says_why(cli, model, make_agent, tmp_path):
    shell(tmp_path / "work", PROJECT)
    model.script = [call("bash", command=CHECK), call("bash", command="echo more >> app.py"), "The tests pass."]
    agent = make_agent({"headrace.toml": CONFIG})
    done = cli("run", "Go.", "--model", "openai/scripted", "--workspace", tmp_path / "work", "--agent", agent, status=1)
    assert f"stale: `{CHECK}` ran before a change to app.py" in done.stderr


def test_a_question_that_changes_no_file_exits_with_0_though_the_tests_fail(cli, model, make_agent, tmp_path):
    shell(tmp_path / "work", PROJECT + "echo bad > app.py")
    model.script = [call("bash", command=CHECK), "It is bad."]
    agent = make_agent({"headrace.toml": CONFIG})
    done = cli.json("run", "Why?", "--model", "openai/scripted", "--workspace", tmp_path / "work", "--agent", agent)
    assert (done["verification"]["status"], done["verification"]["edited"]) == ("failed", False)


def test_a_runs_evidence_names_the_tests_that_an_earlier_turn_changed(cli, model, make_agent, tmp_path):
    shell(work := tmp_path / "work", PROJECT)
    replies = [call("bash", command="rm tests/*"), "Done.", call("bash", command=CHECK), "Done."]
    model.script = lambda _: replies.pop(0)
    agent = ("--agent", make_agent({"headrace.toml": CONFIG}))
    run = cli.json("run", "Go.", "--model", "openai/scripted", "--workspace", work, *agent)["run_id"]
    assert cli.json("run", "--resume", run, "Check.", *agent)["verification"]["tests_changed"] == []
    said = cli("verify", "--run", run, "--workspace", work, *agent).stdout
    assert "\nverification: fresh, but the tests or" in said and "tests/test_app.py" in said


def test_another_path_at_the_end_of_the_turn_makes_a_pass_stale(cli, model, make_agent, tmp_path):
    shell(tmp_path / "work", PROJECT)
    model.script = [call("bash", command=CHECK), call("ask_human", question="Done?"), "Done."]
    agent = ("--agent", make_agent({"headrace.toml": CONFIG}))
    waiting = cli.json("run", "Go.", "--model", "openai/scripted", "--workspace", tmp_path / "work", *agent, status=4)
    assert waiting["verification"] is None
    cli("answer", waiting["run_id"], "Yes.", *agent)
    cli.env["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
    (check,) = cli.json("run", "--resume", waiting["run_id"], *agent)["verification"]["checks"]
    assert (check["status"], check["changed"]) == ("stale", ["environment"])


def test_verify_runs_the_folders_lanes_with_no_model(cli, tmp_path):
    work = tmp_path / "work"
    shell(work, PROJECT)
    assert cli.json("verify", "--workspace", work, status=1)["reason"] == "no_checks"
    (work / "headrace.toml").write_bytes(b"\xef\xbb\xbf" + CONFIG.replace("\n", "\r\n").encode())
    assert "verification: fresh" in cli("verify", "--workspace", work).stderr
    (work / "app.py").write_text("bad")
    assert cli.json("verify", "--workspace", work, status=1)["verification"]["status"] == "failed"
