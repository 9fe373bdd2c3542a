"""Which hooks the run logic orders, and what it makes of their decisions."""

import msgspec
import pytest

from headrace import Agent
from headrace.agent.folder import load_agent
from headrace.errors import SetupError
from headrace.messages import entries
from headrace.messages.behaviour import Behaviour
from headrace.messages.entries import CallHook, CallModel, CallTool, Hooked, Located, Returned
from headrace.messages.hooks import Hook
from headrace.run import hooks, matchers
from tests.support.journal import Journal, ending, result

SHELL = {"type": "shell", "command": "true"}


def hook(name, event="PreToolUse", **keys):
    return {"name": name, "event": event, "action": SHELL, **keys}


def started(*declared, **settings):
    journal = Journal(hooks=declared, **settings)
    journal.submit()
    return journal


def say(journal, decision="allow", **fields):
    return journal.tell(Hooked(journal.open_call, decision, home="home", **fields))


def test_blocking_hooks_run_in_order_and_the_first_block_wins_before_anyone_is_asked():
    journal = started(*(hook(name, blocking=True) for name in "abc"), hook("log"), approval={"require": ["bash"]})
    assert [order.hook.name for order in journal.reply("bash")] == ["a"]
    assert [order.hook.name for order in say(journal)] == ["b"]
    assert [type(order) for order in say(journal, "block", reason="No.")] == [CallModel]
    assert journal.results() == ["This call was not run: the hook b blocked it. No."]


def test_the_last_modify_wins_and_the_approval_is_for_what_then_runs():
    rule = {"tool": "bash", "arguments": {"command": "deploy"}}
    declared = hook("guard", "PreBash", blocking=True), hook("a", blocking=True), hook("b", blocking=True)
    journal = started(*declared, approval={"require": [rule]})
    journal.reply(("bash", {"command": "ls"}))
    (second,) = say(journal, "modify", arguments={"command": "pwd"})
    (guard,) = say(journal, "modify", arguments={"command": "deploy"})
    assert (second.event.command, guard.hook.name, guard.event.command) == ("pwd", "guard", "deploy")
    (request,) = result(say(journal)).requests
    (order,) = journal.answer(request, approved=True)
    assert request.arguments == order.arguments == {"command": "deploy"}


def test_other_hooks_run_side_by_side_and_cannot_veto():
    journal = started(hook("a"), hook("b"), hook("c", "PostBash", blocking=True), hook("off", enabled=False))
    journal.run.home = "home"
    first, second = journal.reply("bash")
    journal.tell(Hooked(first.call, "block", "Rather not."))
    (order,) = journal.tell(Hooked(second.call, "failed", "Broken."))
    journal.tell(Returned(order.call, "out"))
    say(journal, "block", reason="Too late.")
    (text,) = journal.results()
    assert text.startswith('out\n\n<hook name="a">\nRather not.\n</hook>')
    assert "Too late." in text
    assert "Broken." not in text


def test_the_first_shell_hook_of_a_run_settles_its_executor():
    journal = Journal(hooks=[hook("a", "SessionStart"), hook("b", "SessionStart")])
    (first,) = journal.submit()
    journal.tell(entries.Started(first.call, "nonce", "there"))
    assert journal.entries[-1].lane == "order.executor.default.there"


@pytest.mark.parametrize(("on_failure", "then"), [("warn", CallTool), ("block", CallModel)])
def test_an_unknown_outcome_follows_on_failure(on_failure, then):
    journal = started(hook("a", blocking=True, on_failure=on_failure))
    (order,) = journal.reply("py")
    assert not order.replay_safe
    assert [type(each) for each in journal.tell(entries.Unknown(order.call))] == [then]
    assert all(hooks.LOST in text for text in journal.results())


def test_no_hook_fires_on_a_field_that_the_event_lacks_or_for_a_denied_call():
    declared = hook("a", matcher={"path": "**"}), hook("b", "SessionStart", matcher={"tool": "*"})
    assert [type(order) for order in started(*declared).reply(("py", {"path": "x"}))] == [CallTool]
    journal = started(hook("a"), hook("b", "PostBash"), approval={"require": ["bash"]})
    (request,) = result(journal.reply("bash")).requests
    assert [type(order) for order in journal.answer(request, approved=False)] == [CallModel]


def test_session_end_fires_for_a_failed_turn_and_not_for_a_cancelled_one():
    journal = started(hook("end", "SessionEnd"))
    (order,) = journal.tell(entries.Failed(journal.open_call, "model_unavailable", "Down."))
    assert (type(order), order.event.output_excerpt) == (CallHook, "Down.")
    assert ending(say(journal)) == ("failed", "model_unavailable")
    assert ending(started(hook("end", "SessionEnd")).cancel()) == ("cancelled", "cancelled")


@pytest.mark.parametrize(
    ("glob", "matched", "unmatched"),
    [
        ("**/*.rs", ["a.rs", "src/deep/.b.rs", "/etc/c.rs"], ["a.rst"]),
        ("*.{pem,key}", ["a.pem", "x/b.key"], ["pem"]),
        ("./src/*.py", ["src/a.py"], ["src/x/a.py", "x/src/a.py", "/src/a.py"]),
        ("secret/", ["secret", "a/secret/b"], ["secrets"]),
        ("work", ["work"], ["a"]),
        ("/work/a/**", ["a/b"], ["b/a"]),
    ],
)
def test_path_globs(glob, matched, unmatched):
    assert [path for path in matched + unmatched if matchers.covers(glob, Located("c", "/work", (path,)))] == matched


@pytest.mark.parametrize(
    ("glob", "tool"),
    [("Bash", "bash"), ("{a,b}_*", "b_c"), ("mcp.git.*", "mcp__git__log"), ("mcp__*", "mcp__git__log")],
)
def test_tool_globs(glob, tool):
    declared = [msgspec.convert(hook("a", matcher={"tool": glob}), Hook)]
    assert (matchers.for_tool(declared, tool), matchers.for_tool(declared, "other")) == (declared, [])


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"on_failure": "block"}, "blocking = true"),
        ({"event": "PostBash", "blocking": True, "on_failure": "block"}, "starts with Pre"),
        ({"action": None}, "needs `action`"),
        ({"matcher": {"path": "../x"}}, "workspace's top"),
        ({"action": {"type": "llm_prompt", "prompt": "{{comand}}"}}, "comand"),
        ({"action": {"type": "http", "url": "example.com"}}, "https://"),
        ({"action": {"type": "http", "url": "https://me:pw@example.com"}}, "password"),
        ({"action": {"type": "http", "url": "${URL}", "headers": {"Authorization": "Bearer x"}}}, "credential"),
    ],
)
def test_a_hook_that_cannot_do_what_it_says_is_refused(keys, named):
    with pytest.raises(msgspec.ValidationError, match=named):
        msgspec.convert({"hooks": [hook("a") | keys]}, Behaviour)


def test_a_child_has_its_parent_s_tool_hooks_and_a_host_for_them():
    posting = hook("web", action={"type": "http", "url": "${URL}"})
    child = Agent(name="child", hooks=[{"name": "web", "enabled": False}])
    revision = load_agent(Agent(hooks=[posting, hook("end", "SessionEnd")], agents=[child])).revision
    below = revision.children["child"]
    assert [each.name for each in below.config.hooks if each.enabled] == ["web"]
    assert revision.code
    assert below.code
    assert load_agent(Agent(hooks=[hook("shell")])).revision.code is None


def test_a_missing_script_is_an_error(tmp_path):
    with pytest.raises(SetupError, match=r"gone\.sh cannot be read"):
        load_agent(Agent(hooks=[hook("a", action={"type": "shell", "script": str(tmp_path / "gone.sh")})]))
