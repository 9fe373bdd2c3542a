"""A run in place through the command line: its diff, and `undo`."""

import subprocess

import pytest

from headrace.testing import call
from tests.support.waiting import wait_for

MODEL = ("--model", "openai/scripted")
LINES = "".join(f"line {number}\n" for number in range(20))


def git(folder, *arguments):
    command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.org", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "a.txt").write_text(LINES)
    (folder / "b.txt").write_text("b\n")
    return folder


def test_a_run_shows_its_diff_and_undo_keeps_what_the_user_did_between_turns_and_since(cli, model, project):
    git(project, "init", "-q")
    git(project, "add", ".")
    git(project, "commit", "-qm", "Start")
    (project / "mine.txt").write_text("never committed\n")
    model.script = [call("bash", command="sed -i s/'line 1$'/one/ a.txt; rm mine.txt"), "Done."]
    result = cli.json("run", "Go.", "--workspace", project, *MODEL)
    run = result["run_id"]
    assert (result["response"], [change["path"] for change in result["changes"]]) == ("Done.", ["a.txt", "mine.txt"])

    (project / "a.txt").write_text((project / "a.txt").read_text().replace("line 10\n", "ten\n"))
    model.script = lambda request: "Done." if len(request.texts("tool")) > 1 else call("bash", command=second)
    second = "echo end >>a.txt; echo new >c.txt; git add c.txt; git commit -qm Agent"
    shown = cli("run", "--resume", run, "More.", *MODEL)
    assert (shown.stdout, "+end\n" in shown.stderr, f"headrace undo {run}" in shown.stderr) == ("Done.\n", True, True)
    patch = cli("files", run, "--diff").stdout
    assert ("+one\n" in patch, "+new\n" in patch, "+ten" in patch) == (True, True, False)

    (project / "b.txt").write_text("mine\n")
    (project / "c.txt").write_text("mine too\n")
    assert "'c.txt': it has been changed since" in cli("undo", status=1).stderr
    assert not (project / "mine.txt").exists()
    (project / "c.txt").write_text("new\n")
    done = cli.json("undo")
    assert {path.name: path.read_text() for path in project.glob("*.txt")} == {
        "a.txt": LINES.replace("line 10\n", "ten\n"),
        "b.txt": "mine\n",
        "mine.txt": "never committed\n",
    }
    assert done["notes"][-1].endswith(f"git reset {git(project, 'rev-parse', 'HEAD~')[:12]}")
    assert "nothing to undo" in cli("undo", run).stdout
    assert "No run in place" in cli("undo", status=2).stderr


@pytest.mark.parametrize("killed", [False, True])
def test_a_call_that_was_cut_short_is_undone_but_only_by_force_if_nobody_saw_its_end(cli, model, project, killed):
    model.script = [call("bash", command="echo half >b.txt; touch began; sleep 300")]
    process = cli.spawn("run", "Go.", "--workspace", project, "--drain-secs", 0, *MODEL)
    wait_for(lambda: (project / "began").exists() or process.poll() is not None)
    assert process.poll() is None, process.err.read_text()
    assert "Another run is working" in cli("undo", status=2).stderr
    process.send_signal(9 if killed else 2)
    process.wait()
    if killed:
        assert "may be yours" in cli("undo", status=1).stderr
    else:
        assert "+half" in process.err.read_text()
    cli("undo", *["--force"] * killed)
    assert ((project / "b.txt").read_text(), (project / "began").exists()) == ("b\n", False)
