"""Which hooks the run logic orders, and what it makes of their decisions."""

import msgspec
import pytest
import tomlkit

from headrace import Agent
from headrace.agent.folder import load_agent
from headrace.config.project import global_config
from headrace.errors import SetupError
from headrace.messages import entries
from headrace.messages.behaviour import Behaviour
from headrace.messages.entries import CallHook, CallModel, CallTool, Hooked, Located, Returned
from headrace.messages.hooks import Hook
from headrace.messages.mcp import McpServer, McpTool
from headrace.run import hooks, matchers
from headrace.run.mcp import tool_name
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
    last = journal.entries[-1]
    assert (last.lane, last.body.workspace.home) == ("order.executor.default.home", "there")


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


@pytest.mark.parametrize(("script", "cause"), [("/gone.sh", "cannot be read"), ("~nouser/a.sh", "no known user")])
def test_a_missing_script_is_fatal_only_for_a_hook_that_can_veto(script, cause):
    action = {"type": "shell", "script": script}
    with pytest.raises(SetupError, match=cause):
        load_agent(Agent(hooks=[hook("a", action=action, blocking=True)]))
    loaded = load_agent(Agent(hooks=[hook("a", action=action), hook("b")]))
    assert [each.name for each in loaded.revision.config.hooks] == ["b"]
    assert [(each.level, cause in each.message) for each in loaded.diagnostics] == [("error", True)]


def for_all_agents(*declared):
    global_config().write_text(tomlkit.dumps({"hooks": list(declared)}))


def test_a_script_is_found_from_the_file_that_declares_it(make_agent):
    for_all_agents(hook("a", blocking=True, action={"type": "shell", "script": "guard.sh"}))
    global_config().with_name("guard.sh").write_text("exit 2")
    (loaded,) = load_agent(make_agent({"guard.sh": "exit 0"})).revision.config.hooks
    assert loaded.action.command == "exit 2"


@pytest.mark.parametrize(
    ("event", "matcher", "cause"),
    [
        ("PreToolUse", {"tool": "bsah"}, "Did you mean 'bash'"),
        ("PreBash", {"path": "**"}, "no `path`"),
        ("PreFileWrite", {"tool": "read_file"}, "only for write_file, edit_file"),
        ("PreToolUse", {"tool": "bash", "path": "a"}, "only for write_file"),
    ],
)
def test_a_veto_that_can_never_fire_is_refused(make_agent, event, matcher, cause):
    idle = hook("a", event, blocking=True, matcher=matcher)
    with pytest.raises(SetupError, match=cause):
        load_agent(Agent(hooks=[idle]))
    for_all_agents(idle)
    with pytest.raises(SetupError, match=cause):
        load_agent(make_agent())


def test_a_veto_may_name_a_child_s_tool_and_a_global_one_a_tool_that_is_not_there(make_agent):
    def naming(tool):
        return hook(tool, blocking=True, matcher={"tool": tool})

    children = [Agent(name="coder", code_execution="sandbox"), Agent(name="other")]
    assert load_agent(Agent(hooks=[naming("run_python"), naming("other")], pipeline=children)).children
    with pytest.raises(SetupError, match="matches no tool"):
        load_agent(Agent(hooks=[naming("mcp.git.*")]))
    for_all_agents(naming("deploy"), naming("mcp.git.*"))
    assert len(load_agent(make_agent()).revision.config.hooks) == 2


def listed(glob):
    journal = Journal(hooks=[hook("a", blocking=True, matcher={"tool": glob})])
    journal.plan = msgspec.structs.replace(journal.plan, mcp={"s": McpServer(command="server")})
    journal.submit()
    journal.tell(Returned("c1", "", tools=(McpTool("repo.delete", "", {}),)))
    return journal


@pytest.mark.parametrize("glob", ["mcp.s.repo.delete", "mcp__s__repo.*"])
def test_an_mcp_tool_matches_by_its_server_s_name_for_it(glob):
    assert [type(order) for order in listed(glob).reply(tool_name("s", "repo.delete"))] == [CallHook]


def test_a_server_s_tools_are_withheld_if_a_veto_for_it_fits_none():
    turn = listed("mcp.s.repo.delte").run.turn
    assert not turn.mcp.specs
    assert "the hook a has a matcher" in turn.notes["mcp"]
