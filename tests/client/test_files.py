import json
import subprocess

import pytest

from headrace.errors import UsageError
from headrace.testing import call, start_stack
from tests.support.workspaces import picture

STEPS = [
    "git init -q; echo one >a; printf 'no end' >'b c'; mkdir d; echo gone >d/old; ln -s a link",
    r"echo two >>a; chmod +x 'b c'; rm d/old link; echo now >link; printf 'x\r\n' >$'caf\xe9'; : >d/empty",
    r"printf '\0\1' >blob",
]


def answer(request):
    if request.texts("user")[-1] == "Look.":
        return "seen" if request.messages[-1]["role"] == "tool" else call("bash", command="cat a; echo fork >>a; ls")
    if request.texts("user")[-1] == "Ask.":
        return call("request_approval", action="Delete it all.")
    return call("bash", command=STEPS[request.step]) if request.step < len(STEPS) else "done"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    agent = tmp_path_factory.mktemp("agent")
    (agent / "context").mkdir()
    (agent / "context/given").write_text("seed\n")
    (agent / "instructions.md").write_text("Help.")
    with start_stack(answer, agent) as started:
        yield started


@pytest.fixture(scope="module")
def run(stack):
    return stack.client.run("Work.").run_id


def test_files_are_listed_and_read_as_they_were_at_any_step(stack, run):
    client = stack.client
    assert [file.path for file in client.files(run, at=0)] == ["given"]
    assert [file.path for file in client.files(run, at=1)] == [".git", "a", "b c", "d", "d/old", "given", "link"]
    assert ".git/HEAD" in [file.path for file in client.files(run, git=True)]
    assert (client.read_file(run, "a", at=1), client.read_file(run, "./a")) == (b"one\n", b"one\ntwo\n")
    assert [(step.step, step.changed) for step in client.steps(run)] == [(1, True), (2, True), (3, True), (4, False)]
    assert client.read_file(run, "caf\\xe9") == b"x\r\n"
    for path, at, problem in [("link", 1, "is a link"), ("d", 1, "folder"), ("../a", 1, "has no"), ("a", 9, "1 to 4")]:
        with pytest.raises(UsageError, match=problem):
            client.read_file(run, path, at=at)


def test_git_can_apply_the_diff_between_two_steps(stack, run, tmp_path):
    for step in (1, 2):
        stack.client.export(run, tmp_path / str(step), at=step)
    patch = "".join(change.patch for change in stack.client.diff(run, since=1, at=2))
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=tmp_path / "1", check=True)
    assert picture(tmp_path / "1") == picture(tmp_path / "2")
    assert "given" not in [change.path for change in stack.client.diff(run)]
    assert "Binary files" in stack.client.diff(run, "blob")[0].patch


def test_a_fork_has_the_conversation_and_files_of_its_step_and_goes_its_own_way(stack, run):
    client = stack.client
    fork = client.fork(run, 1, task_id="once")
    assert client.fork(run, 1, task_id="once") == fork
    assert client.show(fork).usage.input_tokens == 0
    assert client.run("Look.", run_id=fork).response == "seen"
    asked = stack.model.requests[-1]
    assert (asked.texts("user"), len(asked.texts("tool"))) == (["Work.", "Look."], 2)
    assert asked.texts("tool")[-1].startswith("one\na\nb c\nd\ngiven\nlink\n")
    assert (client.read_file(fork, "a"), client.read_file(run, "a")) == (b"one\nfork\n", b"one\ntwo\n")
    assert [change.path for change in client.diff(fork)] == ["a"]
    assert client.read_file(client.fork(fork), "a") == b"one\nfork\n"
    with pytest.raises(UsageError, match="has no step 9"):
        client.fork(run, 9)


def test_a_fork_of_a_waiting_run_has_no_request(stack):
    waiting = stack.client.run("Ask.")
    fork = stack.client.fork(waiting.run_id)
    assert (stack.client.show(fork).state, stack.client.show(fork).requests) == ("completed", ())
    with pytest.raises(UsageError):
        stack.client.approve(fork, waiting.requests[0].request_id)
    assert stack.client.show(waiting.run_id).state == "waiting"


def test_the_commands_work_on_a_run_of_headrace_run_with_no_actor_up(cli, model):
    model.script = answer
    options = ("--model", "openai/scripted")
    run = json.loads(cli("run", "Work.", "--json", *options).stdout)["run_id"]
    assert "-rwxr-xr-x" in cli("files", run).stdout
    assert "3     changed  bash" in cli("files", run, "--steps").stdout
    assert cli("files", run, "a").stdout == "one\ntwo\n"
    assert " one\n+two\n" in cli("files", run, "a", "--since", "1").stdout
    assert ".git folder" in cli("files", run, "--export", "out").stderr
    fork = cli("fork", run, "--at", "1").stdout.strip()
    sent = cli("send", fork, "Look.")
    assert "The workspace was restored" in sent.stdout + sent.stderr
    assert model.requests[-1].texts("tool")[-1].startswith("one\na\n")
