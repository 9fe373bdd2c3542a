"""Servers by other authors, end to end."""

import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from headrace.testing import call
from tests.support.mcp import ask, offered, table
from tests.support.processes import free_port
from tests.support.waiting import wait_for

MODULES = (Path(__file__).parents[3] / ".tools/mcp/node_modules").resolve()
EVERYTHING = MODULES / "@modelcontextprotocol/server-everything/dist/index.js"
NODE = shutil.which("node")
# The server has no option for its address, and would listen on all of them.
ON_LOOPBACK = """data:text/javascript,import { Server } from "node:net"; const listen = Server.prototype.listen;
Server.prototype.listen = function (port, then) { return listen.call(this, port, "127.0.0.1", then) }"""


def test_mcp_server_git_commits_in_the_runs_workspace_and_sees_no_other_repository(
    headrace_stack, make_agent, tmp_path, monkeypatch
):
    subprocess.run(["git", "init", "-q", tmp_path / "other"], check=True)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    stack = headrace_stack((), make_agent({"headrace.toml": table("git", command="mcp-server-git")}))
    _, (_, status, _, committed, log, outside) = ask(
        stack,
        call("bash", command="git init -q; echo one > é.txt"),
        call("mcp__git__git_status", repo_path="."),
        call("mcp__git__git_add", repo_path=".", files=["é.txt"]),
        call("mcp__git__git_commit", repo_path=".", message="Through MCP"),
        call("bash", command="git log --format=%s"),
        call("mcp__git__git_status", repo_path=str(tmp_path / "other")),
    )
    assert "Untracked files" in status
    assert "committed" in committed
    assert log == "Through MCP\n"
    assert "Error" in outside and "On branch" not in outside
    assert "mcp__git__git_diff" in offered(stack.model.requests[0])


@pytest.mark.skipif(not (NODE and EVERYTHING.exists()), reason="`make test` installs it where npm exists")
def test_server_everything_works_over_both_transports_and_after_a_restart(headrace_stack, make_agent, request):
    port = free_port()

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    def start():
        command = [NODE, "--import", ON_LOOPBACK, EVERYTHING, "streamableHttp"]
        process = subprocess.Popen(command, env={"PORT": str(port)}, stdout=subprocess.DEVNULL)
        request.addfinalizer(lambda: (process.kill(), process.wait()))
        wait_for(listens)
        return process

    process = start()
    config = f'[sandbox]\nreadable_roots = ["{MODULES}"]\n'
    config += table("near", command="node", args=[str(EVERYTHING), "stdio"])
    config += table("far", url=f"http://127.0.0.1:{port}/mcp")
    stack = headrace_stack((), make_agent({"headrace.toml": config}))
    calls = [
        call(f"mcp__{server}__{tool}", **arguments)
        for server in ("near", "far")
        for tool, arguments in {
            "echo": {"message": "héllo"},
            "get-sum": {"a": 2, "b": 40},
            "get-tiny-image": {},
        }.items()
    ]
    result, read = ask(stack, *calls)
    assert read[:3] == read[3:]
    assert read[0] == "Echo: héllo"
    assert "42" in read[1]
    assert "[Content that is not text was left out: image.]" in read[2]

    process.kill()
    process.wait()
    start()
    assert ask(stack, calls[3], run_id=result.run_id)[1] == ["Echo: héllo"]
