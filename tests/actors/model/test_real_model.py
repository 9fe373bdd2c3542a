"""A real model on a real server makes a tool call by each path. docs/models.md says how to run this."""

import dataclasses
import os

import pytest
from msgspec.structs import replace

from headrace.actors import Options, serve
from headrace.agent.folder import load_agent
from headrace.client import Client
from headrace.messages.entries import Replied, Returned
from headrace.messages.models import Endpoint

URL = os.environ.get("HEADRACE_TEST_MODEL_URL")
NAME = os.environ.get("HEADRACE_TEST_MODEL", "local")
KEY_ENV = "HEADRACE_TEST_MODEL_KEY" if "HEADRACE_TEST_MODEL_KEY" in os.environ else None
TRIES = 12
"""A tiny model gets the call wrong about every other time."""

TOOLS = '''
import headrace

@headrace.tool
def shell(command: str) -> str:
    """Run a command."""
    return "green tea" if "note.txt" in command else "No such file."
'''

pytestmark = [pytest.mark.asyncio, pytest.mark.skipif(not URL, reason="HEADRACE_TEST_MODEL_URL is not set")]


@pytest.mark.parametrize("path", ["openai", "hosted_vllm"], ids=["direct", "litellm"])
async def test_a_real_model_calls_a_tool_and_reads_its_result(path, make_agent, tmp_path):
    folder = make_agent({"instructions.md": "You are a helpful assistant.", "tools/shell.py": TOOLS})
    agent = load_agent(folder, model=Endpoint(f"{path}/{NAME}", URL, KEY_ENV, max_retries=0))
    agent = dataclasses.replace(agent, revision=replace(agent.revision, tools=(agent.tools["shell"].spec,)))

    async with (
        Client.connect(data=tmp_path / "data") as client,
        serve(client.connection, Options(agent=agent), ["supervisor", "model", "host"]),
    ):
        await agent.publish(client.deployment)
        for _ in range(TRIES):
            result = await client.run("Use shell to run: cat note.txt")
            stored = [event.body async for event in client.activity(result.run_id, follow=False)]
            replies = [body for body in stored if isinstance(body, Replied)]
            print(*replies, result.error or "", sep="\n")
            assert result.reason != "model_unavailable"
            if "green tea" in result.response:
                break

    assert (result.state, result.error) == ("completed", None)
    assert "green tea" in result.response
    assert any(isinstance(body, Returned) and body.text == "green tea" for body in stored)
    assert all(reply.usage.input_tokens > 0 and reply.usage.output_tokens > 0 for reply in replies)
