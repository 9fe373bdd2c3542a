import re

import msgspec
import pytest
from msgspec import structs

from headrace import subjects
from headrace.agent.folder import load_agent
from headrace.errors import SetupError
from headrace.messages.entries import CallModel, Moved, Returned
from headrace.messages.mcp import McpServer, McpTool
from headrace.run import mcp
from headrace.run.fold import apply
from headrace.run.state import Run
from tests.support.journal import Journal, calls, ending, plan, result

STDIO, HTTP = {"command": "x"}, {"transport": "http", "url": "https://example.com/mcp"}


def tools(*names):
    return tuple(McpTool(name, "", {"properties": {"path": {}}}) for name in names)


def with_servers(base, **servers):
    return structs.replace(base, mcp=msgspec.convert(servers, dict[str, McpServer]))


def listed(server=STDIO, **behaviour):
    """A turn whose server `git` has answered."""
    journal = Journal(**behaviour)
    journal.plan = with_servers(journal.plan, git=server)
    journal.submit()
    journal.tell(Returned("c1", "", tools=tools("log", "push")))
    return journal


def test_names_fit_every_provider_and_stay_apart():
    assert mcp.tool_name("git", "get-log_2") == "mcp__git__get-log_2"
    names = [mcp.tool_name("git", name) for name in ("a_b", "a.b", "a/b", "é", "x" * 54, "x" * 55, "x" * 56)]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"mcp__git__[A-Za-z0-9_-]{1,54}", name) for name in names)
    assert names[4] == "mcp__git__" + "x" * 54


@pytest.mark.parametrize(
    ("capabilities", "risk"),
    [
        (["read"], "low"),
        ([], "high"),
        *((["read", other], "high") for other in ("write", "network", "shell", "untrusted_output")),
        (["read", "irreversible"], "destructive"),
    ],
)
def test_declared_capabilities_set_the_risk_that_approvals_go_by(capabilities, risk):
    for autonomy, runs in {"conservative": [], "balanced": ["low"], "auto-accept": ["low", "high"]}.items():
        journal = listed(STDIO | {"capabilities": capabilities}, autonomy=autonomy)
        assert journal.run.turn.plan.routes["mcp__git__log"].risk == risk
        journal.reply("mcp__git__log")
        assert journal.run.state == ("running" if risk in runs else "waiting")


@pytest.mark.parametrize(
    ("keys", "ordered"),
    [
        ({"capabilities": ["read"]}, ["1.1"]),
        ({"capabilities": ["read"], "batching": "path_scoped"}, ["1.1", "1.2"]),
        ({"capabilities": ["read", "write"], "batching": "path_scoped"}, ["1.1"]),
    ],
)
def test_only_calls_that_read_are_batched_and_none_is_replay_safe(keys, ordered):
    journal = listed(STDIO | keys)
    journal.run.home = "home"
    written = journal.reply("mcp__git__log", "mcp__git__log")
    assert calls(written) == ordered
    assert not any(order.replay_safe for order in written)


@pytest.mark.parametrize("rule", ["mcp__git__push", "mcp.git.push", "mcp.git.p*", "*push"])
def test_a_rule_gates_a_tool_that_was_not_known_at_the_start(rule):
    journal = listed(approval={"require": [rule]})
    assert calls(journal.reply("mcp__git__log")) == ["1.1"]
    journal.tell(Returned("1.1", ""))
    assert [request.tool for request in result(journal.reply("mcp__git__push")).requests] == ["mcp__git__push"]


@pytest.mark.parametrize("rule", ["mcp__git__psuh", {"tool": "mcp.git.push", "arguments": {"pth": "."}}])
def test_a_rule_that_fits_no_tool_withholds_the_server(rule):
    turn = listed(approval={"require": [rule]}).run.turn
    assert "mcp__git__push" not in turn.plan.routes
    assert "fits none of them" in turn.notes["mcp"]


def test_a_clash_of_names_costs_the_later_server_its_tools():
    journal = Journal()
    journal.plan = with_servers(journal.plan, a=STDIO, a__b=HTTP)
    assert calls(journal.submit()) == ["c1", "c2"]
    journal.tell(Returned("c2", "", tools=tools("c", "d")))
    journal.tell(Returned("c1", "", tools=tools("b__c")))
    assert list(journal.run.turn.mcp.specs) == ["mcp__a__b__c"]
    assert journal.reply("mcp__a__b__c")[0].mcp.tool == "b__c"
    assert "a__b are withheld" in journal.run.turn.notes["mcp"]


def test_a_dead_server_is_asked_again_later_in_the_turn():
    journal = Journal()
    journal.plan = with_servers(journal.plan, up=STDIO, down=HTTP)
    journal.submit()
    journal.tell(Returned("c1", "", tools=tools("a")))
    journal.tell(Returned("c2", "It is down.", True))
    journal.reply("mcp__up__a")
    assert isinstance(journal.tell(Returned("1.1", ""))[0], CallModel)
    journal.reply("mcp__up__a")
    journal.now += mcp.RETRY_SECS
    (again,) = journal.tell(Returned("2.1", ""))
    journal.tell(Returned(again.call, "", tools=tools("b")))
    assert list(journal.run.turn.mcp.specs) == ["mcp__up__a", "mcp__down__b"]
    assert not journal.run.turn.notes["mcp"]

    folded = Run(journal.run.id)
    for entry in journal.entries:
        apply(folded, entry)
    assert folded.turn.plan == journal.run.turn.plan and not folded.owed


def test_a_move_withdraws_approvals_and_lists_the_new_servers():
    journal = listed(approval={"require": ["mcp__*"]})
    assert ending(journal.reply("mcp__git__push")) == ("waiting", "needs_input")
    (asked,) = journal.fact(Moved("t1", with_servers(plan(code="new"), other=HTTP)), subjects.CONTROL_LANE)
    journal.tell(Returned(asked.call, "", tools=tools("a")))
    assert [name for name in journal.run.turn.plan.routes if name.startswith("mcp")] == ["mcp__other__a"]


def test_active_tools_narrow_a_servers_tools():
    journal = listed(active_tools=["mcp__git__log"])
    journal.reply("mcp__git__push")
    assert journal.results() == ["There is no tool 'mcp__git__push'. The tools are: mcp__git__log."]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({}, "needs `command`"),
        ({"transport": "http"}, "needs `url`"),
        ({"url": "https://example.com"}, 'needs `transport = "http"`'),
        (HTTP | {"args": ["x"]}, 'needs `transport = "stdio"`'),
        (HTTP | {"url": "example.com"}, "must start with"),
        (HTTP | {"oauth_client_secret": "${X}"}, "needs `oauth_client_id` and `oauth_issuer`"),
        (STDIO | {"args": ["--key=${KEY}"]}, "Pass the value in `env`"),
        (STDIO | {"batching": "path_scoped"}, "needs `capabilities`"),
        (STDIO | {"batching": "path_scoped", "capabilities": ["read", "network"]}, "needs `capabilities`"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, said):
    with pytest.raises(msgspec.ValidationError, match=re.escape(said)):
        msgspec.convert(keys, McpServer)


@pytest.mark.parametrize(
    "option",
    ['active_tools = ["%s"]', 'approval.require = ["%s"]', 'tool_choice = "%s"', 'stop_when.tool_result = "%s"'],
)
def test_an_option_can_name_a_tool_of_a_declared_server_only(make_agent, option):
    def load(tool):
        return load_agent(make_agent({"headrace.toml": f'{option % tool}\n[mcp.servers.git]\ncommand = "x"\n'}))

    assert list(load("mcp__git__log").revision.config.mcp.servers) == ["git"]
    with pytest.raises(SetupError, match="mcp__gti__log"):
        load("mcp__gti__log")
