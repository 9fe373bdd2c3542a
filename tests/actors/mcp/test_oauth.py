import os
import re
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from headrace.testing import call
from tests.support.mcp import CLIENT_SECRET, ask, offered, table
from tests.support.waiting import wait_for

ECHO = call("mcp__far__echo", said="in")


@pytest.fixture(autouse=True)
def locked(remote, monkeypatch):
    remote.tokens = []
    monkeypatch.setenv("BROWSER", "true")


def test_client_credentials_need_nobody_and_a_rejected_token_is_replaced(
    headrace_stack, make_agent, remote, monkeypatch
):
    monkeypatch.setenv("VAULT", CLIENT_SECRET)
    monkeypatch.setenv("WRONG", "a-bad-guess")
    keys = {"url": remote.url, "oauth_client_id": "robot", "oauth_issuer": remote.origin, "oauth_scopes": ["a", "b"]}
    config = table("far", oauth_client_secret="${VAULT}", **keys)
    config += table("wrong", oauth_client_secret="${WRONG}", **keys)
    stack = headrace_stack((), make_agent({"headrace.toml": config}))
    result, read = ask(stack, ECHO)
    assert read == ["in"]
    told = stack.model.requests[-1].texts("user")[0]
    assert "wrong is not available" in told and "invalid_client" in told and "a-bad-guess" not in told
    assert ask(stack, call("mcp__far__echo", said=remote.tokens[0]), run_id=result.run_id)[1] == ["[hidden]"]
    remote.tokens.clear()
    assert ask(stack, ECHO, run_id=result.run_id)[1] == ["in"]
    assert [(grant["grant_type"], grant["scope"]) for grant in remote.grants] == [("client_credentials", "a b")] * 2


@pytest.mark.parametrize("client", ["registered", "ours"])
def test_a_login_with_pkce_is_kept_privately_and_refreshed(cli, headrace_stack, make_agent, remote, client):
    keys = {"oauth_client_id": client} if client == "ours" else {}
    folder = make_agent({"headrace.toml": table("far", url=remote.url, oauth_scopes=["a"], **keys)})
    login = cli.spawn("mcp", "login", "far", "--agent", folder)
    stack = headrace_stack((), folder)
    ask(stack)
    assert "Run `headrace mcp login far`" in stack.model.requests[-1].texts("user")[0]

    address = wait_for(lambda: re.search(rf"{remote.origin}/authorization\S+(?=\n)", login.err.read_text()))
    build_opener(ProxyHandler({})).open(address[0]).close()
    assert login.wait(60) == 0, login.err.read_text()
    asked = remote.authorisation
    assert (asked["code_challenge_method"], asked["client_id"], asked["scope"]) == ("S256", client, "a")
    assert [path.stat().st_mode & 0o777 for path in Path(os.environ["HEADRACE_HOME"], "mcp").iterdir()] == [0o600]

    assert ask(stack, ECHO)[1] == ["in"]
    remote.tokens.clear()
    assert ask(stack, ECHO)[1] == ["in"]
    assert [grant["grant_type"] for grant in remote.grants] == ["authorization_code", "refresh_token"]
    if client == "ours":
        cli("mcp", "logout", "far", "--agent", folder)
        ask(stack)
        assert not offered(stack.model.requests[-1])


def test_a_login_without_s256_is_refused(cli, make_agent, remote):
    remote.methods = ["plain"]
    folder = make_agent({"headrace.toml": table("far", url=remote.url)})
    assert "S256" in cli("mcp", "login", "far", "--agent", folder, status=3).stderr
    assert remote.authorisation is None
    assert "There are: far" in cli("mcp", "login", "fra", "--agent", folder, status=2).stderr
