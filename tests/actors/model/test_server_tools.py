"""Anthropic's own code execution, through real litellm."""

import json

import pytest

from headrace.actors.model import check_model
from headrace.errors import SetupError
from headrace.messages.config import Config
from headrace.messages.entries import CallTool
from headrace.messages.models import Endpoint
from tests.actors.model.providers import anthropic, refusal, tool_use

pytestmark = pytest.mark.asyncio

CLAUDE, ON = "anthropic/claude-sonnet-4-6", 'code_execution = "anthropic"'


def use(n):
    return {
        "type": "server_tool_use",
        "id": f"srvtoolu_{n}",
        "name": "bash_code_execution",
        "input": '{"command":"ls"}',
    }


def result(n):
    content = {
        "type": "bash_code_execution_result",
        "stdout": f"out {n}",
        "stderr": "",
        "return_code": 0,
        "content": [],
    }
    return {"type": "bash_code_execution_tool_result", "tool_use_id": f"srvtoolu_{n}", "content": content}


def thinking(n):
    return {"type": "thinking", "thinking": f"Thought {n}.", "signature": f"c2ln{n}"}


def as_sent(*blocks):
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    return [block | {"input": json.loads(block["input"])} if "input" in block else block for block in blocks]


def replies(seen):
    contents = [message["content"] for message in seen.body["messages"] if message["role"] == "assistant"]
    return [[{k: v for k, v in block.items() if k != "cache_control"} for block in blocks] for blocks in contents]


async def test_its_blocks_and_container_come_back_from_the_journal(deploy, provider):
    first = [thinking(1), "Running.", use(1), result(1), thinking(2), "Again.", use(2), tool_use('{"a": 2}')]
    second = [result(2), "Three."]
    provider.answer(anthropic(*first, stop="tool_use", container="box_1"), anthropic(*second), anthropic("Hi."))
    async with deploy(CLAUDE, ON) as client:
        done = await client.run("Add.")
    async with deploy(CLAUDE, ON) as client:
        await client.run("More.", run_id=done.run_id)
        stored = [entry.body for entry in (await client.show(done.run_id)).entries]
    assert done.response == "Three."
    assert [body.tool for body in stored if isinstance(body, CallTool)] == ["add"]
    assert provider.seen[0].body["tools"][-1] == {"type": "code_execution_20250825", "name": "code_execution"}
    assert [seen.body.get("container") for seen in provider.seen] == [None, "box_1", "box_1"]
    assert replies(provider.seen[1]) == [as_sent(*first)]
    assert replies(provider.seen[2]) == [as_sent(*first), as_sent(*second)]


async def test_a_paused_reply_is_taken_up_and_stored_as_one(deploy, provider):
    paused = anthropic("Working. ", use(1), stop="pause_turn", container="box_1")
    provider.answer(paused, anthropic(result(1), "7"), anthropic("Hi."))
    async with deploy(CLAUDE, ON) as client:
        done = await client.run("Count.", output_schema={"type": "integer"})
        await client.run("More.", run_id=done.run_id)
    assert (done.state, done.response, done.output, done.usage.output_tokens) == ("completed", "Working. 7", 7, 200)
    assert provider.seen[1].body["container"] == "box_1"
    assert provider.seen[1].body["messages"][-1] == {"role": "assistant", "content": as_sent("Working.", use(1))}
    assert replies(provider.seen[2]) == [as_sent("Working. ", use(1), result(1), "7")]


async def test_an_expired_container_and_an_unanswered_call_do_not_end_the_conversation(deploy, provider):
    cut = anthropic("Running.", use(1), stop="max_tokens", container="box_1")
    provider.answer(cut, refusal(400, "Container box_1 has expired."), anthropic("Hi."))
    async with deploy(CLAUDE, ON) as client:
        run_id = (await client.run("Go.")).run_id
        assert (await client.run("More.", run_id=run_id)).response == "Hi."
    assert [seen.body.get("container") for seen in provider.seen] == [None, "box_1", None]
    assert replies(provider.seen[2]) == [as_sent("Running.")]


async def test_another_provider_is_refused_at_start(provider):
    config = Config(model="it", models={"it": Endpoint("openai/m", provider.url)}, code_execution="anthropic")
    with pytest.raises(SetupError, match=r"`code_execution`.*`model`"):
        check_model(config)
