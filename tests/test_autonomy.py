"""Presets and self-review through the real stack."""

import asyncio
import json
import subprocess
import threading

import pytest

import headrace
from headrace.agent.folder import load_agent
from headrace.agent.reviewer import INSTRUCTIONS
from headrace.errors import SetupError, UsageError
from headrace.testing import call
from tests.support.waiting import wait_for

MODEL = ("--model", "openai/scripted")


def is_review(request):
    return request.texts("system") == [INSTRUCTIONS]


def test_balanced_runs_what_is_mild_and_says_why_it_asks_for_the_rest(headrace_stack):
    @headrace.tool(risk="low")
    def mild() -> str:
        return "mild ran"

    def undeclared() -> str:
        return "undeclared ran"

    code = "tools.bash(command='echo b > b'); tools.bash(command='rm b')"
    first = call("bash", command="echo a > a") + call("mild") + call("bash", command="ls && rm -rf a")
    script = [first + call("undeclared") + call("run_python", code=code), "Done."]
    agent = headrace.Agent(
        instructions="Help.", autonomy="balanced", tools=[mild, undeclared], code_execution="sandbox"
    )
    stack = headrace_stack(script, agent)

    waiting = stack.client.run("Go.", 60)
    assert [
        request.prompt.partition("? ")[2].removesuffix(" Autonomy `balanced` asks above medium.")
        for request in waiting.requests
    ] == [
        "Its risk is destructive: with these arguments, rm can destroy data or run other programs.",
        "Its risk is high.",
        "Its risk is destructive.",
    ]
    for request, decide in zip(waiting.requests, ("deny", "approve", "approve"), strict=True):
        getattr(stack.client, decide)(waiting.run_id, request.request_id)
    wait_for(lambda: len(stack.model.requests) == 2)
    _, mild_said, _, undeclared_said, code_said = stack.model.requests[-1].texts("tool")
    assert (mild_said, undeclared_said) == ("mild ran", "undeclared ran")
    assert "needs approval, so code cannot make it" in code_said
    assert sorted(path.name for path in stack.workspace(waiting.run_id).iterdir()) == ["a", "b"]


def test_the_flag_sets_the_preset_and_a_resumed_run_keeps_it(cli, model, make_agent):
    model.script = ["Hello.", call("bash", command="touch a"), "Done."]
    agent = ("--agent", make_agent({"headrace.toml": 'autonomy = "yolo"'}))
    run = cli.json("run", "Hi.", *agent, *MODEL, "--autonomy", "conservative")["run_id"]
    (request,) = cli.json("run", "--resume", run, "Go.", *agent, status=4)["requests"]
    assert "Autonomy `conservative` asks above read_only" in request["prompt"]
    published = [cli.json("publish", *agent, *flag)["revision"] for flag in ((), ("--autonomy", "ask"))]
    assert published[0] != published[1]


def test_a_wrong_preset_or_risk_is_named_with_the_right_ones():
    with pytest.raises(UsageError, match=r"no autonomy 'careful'. Use one of: ask, conservative"):
        load_agent(autonomy="careful")
    with pytest.raises(SetupError, match="one of read_only, low, medium, high, destructive, and is 'safe'"):
        headrace.tool(risk="safe")


def test_the_reviewer_reads_the_turns_files_and_can_change_nothing(headrace_stack):
    def script(request):
        if is_review(request):
            attempts = call("write_file", path="a", content="mine") + call("bash", command="rm a")
            return [attempts + call("read_file", path="a"), '{"findings": []}'][request.step]
        return [call("bash", command="echo first > a"), "Done.", "Nothing to do."][request.step]

    stack = headrace_stack(script, headrace.Agent(instructions="Help.", self_review="on"))
    done = stack.client.run("Write a.", 60)
    assert done.response == "Done."
    *_, last = reviews = list(filter(is_review, stack.model.requests))
    assert "Write a." in last.texts("user")[0]
    assert "+first" in last.texts("user")[0]
    assert [text.partition(".")[0] for text in last.texts("tool")] == [
        *("There is no tool 'write_file'", "There is no tool 'bash'", "first\n")
    ]
    assert "self-review" not in json.dumps(stack.model.requests[0].body)

    assert stack.client.run("Anything else?", 60, run_id=done.run_id).response == "Nothing to do."
    assert list(filter(is_review, stack.model.requests)) == reviews


def test_a_review_in_place_survives_a_kill_and_leaves_the_repository_alone(cli, model, make_agent, tmp_path):
    (project := tmp_path / "my project").mkdir()
    setup = "git init; echo old > a; echo '*.log' > .gitignore; git add .; echo mine > dirty; echo KEY=hush > .env"
    subprocess.run(["bash", "-ec", setup], cwd=project, check=True, capture_output=True)

    def repository():
        return {path: path.read_bytes() for path in (project / ".git").rglob("*") if path.is_file()}

    before, killed = repository(), threading.Event()

    async def script(request):
        if is_review(request):
            while not killed.is_set():
                await asyncio.sleep(0.01)
            return '{"findings": ["b lacks a line."]}'
        work = call("bash", command="echo new > a; echo x >> b; echo x > c.log; echo KEY=hush > .env.local")
        return [work, "Done.", call("bash", command="echo y >> b"), "Mended."][request.step]

    model.script = script
    agent = ("--agent", make_agent({"headrace.toml": 'self_review = "auto"\n[sandbox]\nguard_workspace = false'}))
    process = cli.spawn("run", "Go.", *agent, *MODEL, "--workspace", project)
    wait_for(lambda: any(map(is_review, model.requests)))
    process.kill()
    process.wait()
    killed.set()

    resumed = cli("run", "--resume", *agent)
    assert "Mended." in resumed.stdout
    assert (project / "b").read_text() == "x\ny\n"
    (brief,) = {request.texts("user")[0] for request in model.requests if is_review(request)}
    assert "2 files changed\nchanged a\nadded b\n" in brief
    assert "hush" not in brief
    assert "- b lacks a line." in model.requests[-1].texts("user")[-1]
    assert sum(not is_review(request) for request in model.requests) == 4
    assert repository() == before
