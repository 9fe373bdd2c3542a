"""The checks that the supervisor runs: `require`, `after_edit`, and the commands."""

import json

import headrace
from headrace.testing.stack import start_stack
from tests.support.waiting import wait_for
from tests.verification.conftest import CHECK, PROJECT, obey

PYTHON = (
    "touch pyproject.toml; "
    "printf 'import unittest\\nclass T(unittest.TestCase):\\n  def test(self): open(\"app.py\").close()\\n' > test_a.py"
    "; rm -r tests"
)


def outline(result):
    return result.state, result.reason, result.verification and result.verification.status


def test_require_runs_what_is_stale_and_sends_a_failure_back(bench_for):
    bench = bench_for(verification={"test": [CHECK], "require": True}, limits={"max_continuations": 1})
    assert outline(bench.turn(CHECK, "echo good too > app.py")) == ("completed", "finished", "fresh")

    mended = bench.turn("echo broken > app.py", None, "echo good > app.py")
    assert outline(mended) == ("completed", "finished", "fresh")
    assert f"`{CHECK}` ended with exit status 1\n<untrusted_output>\nbroken" in bench.heard("user")[-1]

    stubborn = bench.turn("echo broken > app.py")
    assert outline(stubborn) == ("failed", "verification_failed", "failed")
    assert (stubborn.response, stubborn.verification.checks[0].attempts) == ("All tests pass.", 1)

    assert outline(bench.start()) == ("failed", "verification_failed", "failed")


def test_after_edit_asks_once_files_have_changed_and_checks_pass_the_same_gates(bench_for):
    hook = {"name": "guard", "event": "PreBash", "blocking": True}
    hook["action"] = {"type": "shell", "command": '[ ! -e veto ] || { echo "Not now." >&2; exit 2; }'}
    rule = {"tool": "bash", "arguments": {"command": "^sh check"}}
    bench = bench_for(verification={"test": [CHECK], "after_edit": "ask"}, approval={"require": [rule]}, hooks=[hook])

    def decided(steps, *decisions):
        result = bench.start(*steps)
        for decision in decisions:
            (request,) = result.requests
            getattr(bench.client, decision)(result.run_id, request.request_id)
            wait_for(lambda old=result: bench.client.wait(old.task_id, 60).result_id != old.result_id)
            result = bench.client.wait(result.task_id, 60)
        return result.state, result.verification.status, result.verification.checks[0].reason

    assert decided(["ls"]) == ("completed", "skipped", "policy_disabled")
    assert decided([PROJECT], "deny") == ("completed", "skipped", "user_skipped")
    assert decided([PROJECT], "approve", "deny") == ("completed", "skipped", "user_skipped")
    assert decided([PROJECT], "approve", "approve") == ("completed", "fresh", "passed")
    assert decided([f"{PROJECT}touch veto"], "approve") == ("completed", "blocked", "hook_blocked")


def test_detected_lanes_are_fixed_when_the_turn_starts_and_told_to_the_model(bench_for):
    bench = bench_for(verification={"after_edit": "on"})
    assert bench.start(PROJECT).verification is None

    result = bench.turn("rm pyproject.toml app.py", "true", setup=PYTHON)
    assert [(each.command, each.status) for each in result.verification.checks] == [("python3 -m unittest", "failed")]
    assert (result.state, result.verification.tests_changed) == ("completed", ("pyproject.toml",))
    assert ["test: python3 -m unittest" in text for text in bench.heard()[-2:]] == [True, False]


def test_a_command_runs_a_lane_with_no_model(bench_for):
    bench = bench_for(verification={"after_edit": "on"})
    run = bench.project(PYTHON)
    asked = len(bench.stack.model.requests)
    assert outline(bench.client.wait(bench.client.verify(run, "test"), 60)) == ("completed", "verified", "fresh")
    assert outline(bench.client.wait(bench.client.verify(run, "build"), 60)) == ("failed", "no_checks", None)
    assert len(bench.stack.model.requests) == asked


def test_a_workflow_is_as_good_as_its_worst_stage():
    def stage(name, command):
        return headrace.Agent(name=name, instructions="Help.", verification={"test": [command], "after_edit": "on"})

    agent = headrace.Agent(parallel=[stage("sound", CHECK), stage("lost", "no-such-program")])
    with start_stack(obey, agent) as stack:
        verification = stack.client.run(json.dumps([PROJECT]), 60).verification
    assert verification.status == "blocked"
    assert {each.agent: each.reason for each in verification.checks} == {
        "sound": "passed",
        "lost": "environment_blocked",
    }
