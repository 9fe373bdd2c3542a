"""What `${VAR}` in `[sandbox] env` gives to commands comes back in no result and no snapshot."""

import shutil
from pathlib import Path

import pytest
import tomlkit

from headrace.sandbox_agents.wire import Preview, Write
from headrace.testing import call
from tests.support.sandboxes import open_sandboxes
from tests.support.waiting import content_of

TOKEN, PROJECT = "tok-0123456789abcdef", "a-project-with-a-long-name"
VALUES = {
    "SLASH": "/bPxRfiCYEXAMPLE/K7MDENG",
    "QUOTED": 'quoted"and\\escaped',
    "LINES": "the-first-line\nthe-second-line\n",
}


@pytest.mark.parametrize("name", VALUES)
def test_a_value_is_masked_whatever_its_shape_and_a_path_is_not(name):
    env = {"GIVEN": f"${{{name}}}", "TOOLS": "${TEST_TOOLS}"}
    with open_sandboxes(variables=VALUES | {"TEST_TOOLS": "/usr/not/made/yet"}, env=env) as box:
        assert box('echo "$GIVEN" >f; head -1 f; echo $TOOLS', env=env).text == "***\n/usr/not/made/yet\n"
        diff = box(Preview(Write("f", "")), env=env).text
        assert "***" in diff and not any(word in diff for word in ("EXAMPLE", "escaped", "-line"))


def test_a_secret_reaches_no_stream_through_a_server_or_a_file(headrace_stack, make_agent, monkeypatch):
    monkeypatch.setenv("REGISTRY_TOKEN", TOKEN)
    monkeypatch.setenv("PROJECT", PROJECT)
    settings = {
        "sandbox": {"env": {"GIVEN": "${REGISTRY_TOKEN}", "PROJECT": "${PROJECT}"}},
        "mcp": {"servers": {"own": {"command": "python3", "args": ["server.py"], "capabilities": ["read"]}}},
    }
    server = Path(__file__).parents[2].joinpath("support/mcp_server.py").read_text()
    script = [
        call("bash", command='mkdir in; echo "token=$GIVEN" >in/rc; echo $PROJECT >name'),
        call("bash", command="(head -c 1048570 /dev/zero; echo $GIVEN) >large; echo $GIVEN >cleaned"),
        call("bash", command="echo clean >cleaned"),
        call("mcp__own__env", name="GIVEN"),
        "Done.",
        call("bash", command="cat cleaned; wc -c <name"),
        "Done.",
    ]
    stack = headrace_stack(script, make_agent({"headrace.toml": tomlkit.dumps(settings), "context/server.py": server}))
    run = stack.client.run("Work.").run_id
    assert f"[hidden] {TOKEN[::-1]}" in stack.model.requests[-1].texts("tool")[-1]
    assert (stack.workspace(run) / "in/rc").read_text() == f"token={TOKEN}\n"

    shutil.rmtree(stack.workspace(run))
    stack.client.run("More.", run_id=run)
    assert stack.model.requests[-1].texts("tool")[-1].startswith(f"clean\n{len(PROJECT) + 1}\n")
    told = stack.model.requests[-1].texts("user")[-1]
    assert "- 'in/rc': it holds a secret" in told and "- 'large': it holds a secret" in told
    stored = b"".join(content_of(file) for file in stack.data.rglob("*.blk"))
    assert b"Work." in stored and TOKEN.encode() not in stored
