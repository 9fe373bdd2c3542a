"""Whole runs on a real server, with the actors restarted between steps."""

import asyncio
import base64
import json
import re
from contextlib import aclosing

import msgspec
import pytest
import pytest_asyncio

from headrace.actors import Options, serve
from headrace.actors.model import via_litellm
from headrace.agent.folder import load_agent
from headrace.bus.embedded import EmbeddedServer
from headrace.client import Client
from headrace.messages.entries import CallTool, Replied
from headrace.messages.live import Delta
from headrace.messages.models import Endpoint
from headrace.run.tools import CUT_OFF
from tests.actors.model.conftest import TOOLS
from tests.actors.model.providers import anthropic, begin, fragment, gemini, openai, refusal, tool_use

pytestmark = pytest.mark.asyncio

CLAUDE, GEMINI = "anthropic/claude-sonnet-4-6", "gemini/gemini-3.5-flash"


class Deployed:
    def __init__(self, client, folder, url):
        self.client, self._folder, self._url = client, folder, url

    async def publish(self, model, **endpoint):
        chosen = Endpoint(model, self._url, max_retries=2, **endpoint) if model and "/" in model else model
        self._agent = load_agent(self._folder, model=chosen)
        await self._agent.publish(self.client.deployment)

    def actors(self, kinds=("supervisor", "model", "host")):
        return serve(self.client.connection, Options(agent=self._agent, drain_secs=5), kinds)

    async def run(self, model, **fields):
        await self.publish(model)
        async with self.actors():
            return await self.client.run("Add.", **fields)

    async def run_with_restart(self, model):
        """The first actors have no host, so the run stops at its tool call. Others take it from the journal."""
        await self.publish(model)
        async with self.actors(["supervisor", "model"]):
            ticket = await self.client.submit("Add.")
            async with aclosing(self.client.activity()) as events:
                await anext(event async for event in events if isinstance(event.body, CallTool))
        async with self.actors():
            return await self.client.wait(ticket)

    async def stored(self, result, kind):
        events = self.client.activity(result.run_id, follow=False)
        return [event.body async for event in events if isinstance(event.body, kind)]


@pytest_asyncio.fixture
async def deployed(tmp_path, make_agent, provider):
    server = EmbeddedServer(tmp_path / "data")
    async with Client.at(server) as client:
        yield Deployed(client, make_agent({"tools/maths.py": TOOLS}), provider.url)
    server.wait_until_stopped()


async def test_parallel_calls_at_one_index_both_run(deployed, provider, model):
    calls = [fragment(f'{{"a": {n}}}', "add", id=f"call_{n}", index=0) for n in (1, 2)]
    provider.answer(openai(*calls, finish="tool_calls"), openai("Done."))
    result = await deployed.run(model)
    assert (result.state, result.usage.input_tokens, result.usage.cost_usd) == ("completed", 2000, None)
    answers = provider.seen[-1].body["messages"][-2:]
    assert [(answer["tool_call_id"], answer["content"]) for answer in answers] == [("call_1", "2"), ("call_2", "3")]


async def test_nothing_of_a_cut_stream_is_stored(deployed, provider, model):
    provider.answer(openai("Half a sen", finish=None))
    result = await deployed.run(model)
    assert (result.state, result.reason, result.response) == ("failed", "model_unavailable", "")
    assert (len(provider.seen), await deployed.stored(result, Replied)) == (3, [])


async def test_a_watcher_sees_text_early_and_sees_a_new_attempt_start_over(deployed, provider):
    heard = asyncio.Queue()
    deltas = []

    def slowly(answer):
        async def send(request):
            response = await begin(request, answer)
            deltas.append(await heard.get())
            return response

        return send

    async def hear(message):
        heard.put_nowait(msgspec.json.decode(message.data, type=Delta))

    await deployed.client.connection.subscribe(deployed.client.deployment.names.live("*"), cb=hear)
    provider.answer(slowly(openai("Half", finish=None)), slowly(openai("Whole.", finish=None)), openai("Whole."))
    assert (await deployed.run("openai/m")).response == "Whole."
    assert [(delta.offset, delta.text) for delta in deltas] == [(0, "Half"), (0, "Whole.")]


@pytest.mark.parametrize("finish", ["length", "tool_calls"])
async def test_a_call_that_was_cut_off_never_runs(deployed, provider, model, finish):
    cut = '{"path": "notes.txt", "content": "The first ha'
    provider.answer(openai(fragment(cut, "write_file", id="x", index=0), finish=finish))
    result = await deployed.run(model)
    assert (result.reason, len(provider.seen)) == ("invalid_tool_calls", 3)
    assert await deployed.stored(result, CallTool) == []
    assert provider.seen[1].body["messages"][-1]["content"] == CUT_OFF


async def test_bad_calls_are_stored_raw_and_sent_back_valid(deployed, provider):
    bad = [("add", '{"a": oops}'), ("add", "[]"), ("add", "null"), ("subtract", "{}")]
    uses = [tool_use(raw, name, f"toolu_{n}") for n, (name, raw) in enumerate(bad)]
    good = anthropic(tool_use('{"a": 2}', id="toolu_good"), stop="tool_use")
    provider.answer(anthropic(*uses, stop="tool_use"), good, anthropic("Three."))
    result = await deployed.run(CLAUDE)
    assert (result.state, result.response) == ("completed", "Three.")

    first = (await deployed.stored(result, Replied))[0]
    assert [(call.name, call.arguments) for call in first.tool_calls] == bad
    _, asked, answered, _, last = provider.seen[-1].body["messages"]
    assert [block["input"] for block in asked["content"]] == [{}] * 4
    assert [block["tool_use_id"] for block in answered["content"]] == [use["id"] for use in uses]
    assert ["one JSON object" in block["content"] for block in answered["content"]] == [True, True, True, False]
    assert "There is no tool 'subtract'" in answered["content"][3]["content"]
    assert last["content"][0]["content"] == "3"


async def test_signed_reasoning_comes_back_unchanged_after_a_restart(deployed, provider):
    blocks = [
        {"type": "thinking", "thinking": "First add them.", "signature": "c2lnbmVk/+=="},
        {"type": "redacted_thinking", "data": "aGlkZGVu"},
        {"type": "thinking", "thinking": "", "signature": "ZW1wdHk="},
        {"type": "text", "text": "Adding."},
        {"type": "thinking", "thinking": "Use the tool.", "signature": "bGFzdA=="},
    ]
    provider.answer(anthropic(*blocks, tool_use('{"a": 2}'), stop="tool_use"), anthropic("Three."))
    result = await deployed.run_with_restart(CLAUDE)
    assert (result.response, len(provider.seen)) == ("Three.", 2)
    assert provider.seen[1].body["messages"][1]["content"] == [*blocks, tool_use({"a": 2})]


async def test_geminis_signature_goes_back_to_gemini_and_to_no_other(deployed, provider):
    signature = base64.b64encode(bytes(range(256)) * 3 + b"!").decode()
    assert len(signature) > 1000 and {"/", "+", "="} <= set(signature)
    signed = {"functionCall": {"name": "add", "args": {"a": 2}}, "thoughtSignature": signature}
    provider.answer(gemini(signed, {"functionCall": {"name": "add", "args": {"a": 5}}}), gemini("Three and six."))
    result = await deployed.run_with_restart(GEMINI)
    assert result.response == "Three and six."

    provider_id = (await deployed.stored(result, Replied))[0].tool_calls[0].provider_id
    assert provider_id.endswith(f"__thought__{signature}")
    assert [order.call for order in await deployed.stored(result, CallTool)] == ["1.1", "1.2"]
    parts = provider.seen[1].body["contents"][1]["parts"]
    assert [part.get("thoughtSignature") for part in parts] == [signature, None]

    provider.answer(openai("Still."))
    await deployed.run("openai/m", run_id=result.run_id)
    asked, *answers = provider.seen[-1].body["messages"][2:5]
    call_ids = [call["id"] for call in asked["tool_calls"]]
    assert call_ids == [answer["tool_call_id"] for answer in answers]
    assert len(set(call_ids)) == 2 and all(re.fullmatch(r"\w{9}", call_id) for call_id in call_ids)

    provider.answer(anthropic("Again."))
    await deployed.run(CLAUDE, run_id=result.run_id)
    assert [block["id"] for block in provider.seen[-1].body["messages"][1]["content"]] == call_ids
    assert signature[:40] not in json.dumps([request.body for request in provider.seen[2:]])


@pytest.mark.parametrize(("model", "reason"), [(None, "no_model"), ("nonesuch", "unknown_model")])
async def test_a_model_that_cannot_be_chosen_fails_its_run_and_not_the_actor(deployed, model, reason):
    result = await deployed.run(model)
    assert (result.state, result.reason) == ("failed", reason)


async def test_after_a_wrong_key_the_run_goes_on_with_the_right_one(deployed, provider, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "wrong-key")
    provider.answer(refusal(401, "Incorrect API key provided: wrong-key."), openai("Two."))
    await deployed.publish("openai/m", key_env="MY_API_KEY")
    async with deployed.actors():
        failed = await deployed.client.run("Add one and one.")
        monkeypatch.setenv("MY_API_KEY", "right-key")
        result = await deployed.client.run("Try again.", run_id=failed.run_id)
    assert (failed.reason, result.response) == ("invalid_credentials", "Two.")
    assert "MY_API_KEY" in failed.error and "wrong-key" not in failed.error
    assert provider.seen[1].headers["Authorization"] == "Bearer right-key"
    assert provider.seen[1].body["messages"][1]["content"] == "Add one and one."


async def test_a_childs_fallback_is_prepared_at_start(deploy, provider, monkeypatch):
    loads = []

    async def load():
        loads.append(True)

    monkeypatch.setattr(via_litellm, "load", load)
    async with deploy():
        assert not loads
    child = f'fallback_models = ["it"]\n[models.it]\nmodel = "hosted_vllm/m"\nurl = "{provider.url}"'
    async with deploy(files={"agents/kid/instructions.md": "Help.", "agents/kid/headrace.toml": child}):
        assert loads
