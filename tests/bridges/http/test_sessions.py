import json
import socket
import time
from contextlib import ExitStack, suppress

import httpx

from headrace.bridges.http import passes
from headrace.bridges.http.passes import LIFE_SECS, Passes
from tests.support.http_api import Api, code


def test_a_pass_holds_only_for_its_token_its_purpose_and_its_time(monkeypatch):
    own = Passes(b"one")
    session, first, second = own.issue("session"), own.issue("code"), own.issue("code")
    assert Passes(b"one").is_session(session)
    assert not Passes(b"another").is_session(session)
    assert not (own.is_session(first) or own.spend(session) or own.spend("") or own.is_session(f"{session}\n"))
    assert [own.spend(first), own.spend(own.issue("code")), own.spend(first)] == [True, True, False]
    now = time.time()
    monkeypatch.setattr(passes.time, "time_ns", lambda: int((now + 1) * 1e9))
    assert not Passes(b"one").spend(second)
    monkeypatch.setattr(passes.time, "time", lambda: now + LIFE_SECS["code"] + 1)
    assert own.is_session(session) and not own.spend(second)
    monkeypatch.setattr(passes.time, "time", lambda: now + LIFE_SECS["session"] + 1)
    assert not own.is_session(session)


def test_up_serves_the_console_although_the_default_port_is_taken(cli, make_agent):
    agent = make_agent()
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(socket.create_server(("127.0.0.1", 8080)))
        process = cli.serve("up", "--agent", agent, "--model", "openai/scripted", "--without", "executor", "--json")
    said = json.loads(process.out.read_text())
    assert said["http"].startswith("http://127.0.0.1:")
    page = httpx.get(said["http"], trust_env=False)
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert httpx.get(f"{said['http']}/console/%2E%2E/__init__.py", trust_env=False).status_code == 404

    link = cli("console", "--agent", agent, "--url", "https://agents.example.test/").stdout.strip()
    url, _, given = link.partition("#code=")
    assert url == "https://agents.example.test/"
    with Api(said["http"], "none") as stranger:
        foreign = stranger.post("/sessions", json={"code": given}, headers={"Origin": "http://127.0.0.1:1"})
        assert code(foreign) == (403, "foreign_origin")
        session = stranger.post("/sessions", json={"code": given}).json()["session"]
    with Api(said["http"], session) as browser:
        assert list(browser.read("/info")["agents"]) == ["helper"]
        assert code(browser.post("/sessions")) == (401, "unauthorized")

    process.terminate()
    process.wait()
    assert "No console is up" in cli("console", "--agent", agent, status=2).stderr
