"""What comes of a stream, whichever path carries it."""

import json

import pytest

from headrace.actors.model import reply as reply_module
from headrace.messages.history import Step, ToolResult
from headrace.messages.wire import Usage
from headrace.testing import Raw
from tests.actors.model.providers import (
    USAGE,
    anthropic,
    begin,
    chunk,
    events,
    fragment,
    gemini,
    ollama,
    openai,
    responses,
    tool_use,
)

pytestmark = pytest.mark.asyncio

A, B = '{"path": "a"}', '{"path": "b"}'
PARALLEL = {
    "two ids at index 0": [fragment(A, "read", id="x", index=0), fragment(B, "read", id="y", index=0)],
    "no index": [
        fragment(A[:5], "read", id="x"),
        fragment(A[5:]),
        fragment(B[:5], "read", id="y"),
        fragment(B[5:]),
    ],
    "interleaved, with the id only at first": [
        fragment(A[:5], "read", id="x", index=0),
        fragment(B[:5], "read", id="y", index=1),
        fragment(A[5:], index=0),
        fragment(B[5:], index=1),
    ],
    "id and name on every fragment": [
        fragment(A[:5], "read", id="x", index=0),
        fragment(A[5:], "read", id="x", index=0),
        fragment("", "read", id="x", index=0),
        fragment(B, "read", id="y", index=1),
    ],
    "one id twice": [fragment(A, "read", id="x", index=0), fragment(B, "read", id="x", index=1)],
    "no ids, index 0": [fragment(A, "read", index=0), fragment("", "read", index=0), fragment(B, index=0)],
}


async def test_text_is_shown_as_it_comes_and_stored_whole(provider, ask, model):
    provider.answer(openai("Hé", "llo ", "🌊"))
    reply = await ask(model, input_price=2, output_price=10)
    assert (reply.model, reply.text, reply.finish, reply.tool_calls) == (model, "Héllo 🌊", "stop", ())
    assert ask.shown == ["Hé", "llo ", "🌊"]
    assert reply.usage == Usage(1000, 100, 0, pytest.approx(0.003))
    [request] = provider.seen
    assert (request.path, request.body["model"], request.body["stream"]) == ("/v1/chat/completions", "m", True)
    assert [message["role"] for message in request.body["messages"]] == ["system", "user"]
    assert "bash" in [tool["function"]["name"] for tool in request.body["tools"]]


@pytest.mark.parametrize("case", PARALLEL)
async def test_parallel_calls_stay_apart(provider, ask, model, case):
    provider.answer(openai(*PARALLEL[case], finish="tool_calls"))
    reply = await ask(model)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("read", A), ("read", B)]


@pytest.mark.parametrize(("said", "finish"), [("length", "length"), ("content_filter", "filtered")])
async def test_a_reply_that_was_stopped_says_so(provider, ask, model, said, finish):
    provider.answer(openai("Half", fragment('{"a": "b', "read", id="x", index=0), finish=said))
    reply = await ask(model)
    assert (reply.finish, reply.tool_calls[0].arguments) == (finish, '{"a": "b')


CUT = {
    "openai/m": (openai("Half a", finish=None), openai("Whole.")),
    "hosted_vllm/m": (openai("Half a", finish=None), openai("Whole.")),
    "ollama_chat/m": (ollama("Half a", done=False), ollama("Whole.")),
    "anthropic/claude-sonnet-4-6": (anthropic("Half a", stop=None), anthropic("Whole.")),
    "gemini/gemini-3.5-flash": (gemini("Half a", finish=None), gemini("Whole.")),
}


@pytest.mark.parametrize("model", CUT)
async def test_a_stream_that_closes_cleanly_halfway_is_asked_for_again(provider, ask, model):
    provider.answer(*CUT[model])
    assert (await ask(model)).text == "Whole."
    assert ("".join(ask.shown), len(provider.seen)) == ("Whole.", 2)


async def test_done_without_a_finish_reason_is_not_a_reply(provider, ask, model):
    provider.answer(events(chunk({"content": "Half a"}), end="data: [DONE]\n\n"))
    assert ((await ask(model)).reason, len(provider.seen)) == ("model_unavailable", 3)


async def test_a_connection_lost_halfway_is_asked_for_again(provider, ask, model):
    async def lose(request):
        response = await begin(request, openai("Half a", finish=None))
        request.transport.close()
        return response

    provider.answer(lose, openai("Whole."))
    assert (await ask(model)).text == "Whole."


@pytest.mark.parametrize(
    "broken",
    [
        events(chunk({"content": "Half"}), {"error": {"message": "Overloaded", "code": 503}}),
        openai("Half", finish="error"),
    ],
    ids=["error event", "error as the finish reason"],
)
async def test_an_error_within_a_stream_is_asked_for_again(provider, ask, model, broken):
    provider.answer(broken, openai("Whole."))
    assert (await ask(model)).text == "Whole."


async def test_anthropic_overloaded_halfway_is_asked_again(provider, ask):
    overloaded = events({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
    provider.answer(Raw(anthropic("Half a", stop=None).body + overloaded.body), anthropic("Whole."))
    assert (await ask("anthropic/claude-sonnet-4-6")).text == "Whole."


async def test_a_damaged_event_is_never_skipped(provider, ask):
    provider.answer(
        Raw('data: {"choices": [{"delta": {"content": "Do not \n\n' + openai("delete.").body), openai("Ok.")
    )
    assert (await ask("openai/m")).text == "Ok."


async def test_half_a_character_does_not_spoil_a_reply(provider, ask, model):
    provider.answer(openai("a\ud83d", "b"))
    assert (await ask(model)).text == "a\ufffdb"


async def test_an_endless_reply_is_stopped(provider, ask, model, monkeypatch):
    async def endless(request):
        response = await begin(request, openai("", finish=None))
        for n in range(1000):
            await response.write(openai(f"{n:100}", finish=None).body.encode())
        return response

    monkeypatch.setattr(reply_module, "MAX_REPLY_CHARS", 1000)
    provider.answer(endless)
    assert ((await ask(model)).reason, len(provider.seen)) == ("reply_too_large", 1)


async def test_without_counts_the_cost_is_unknown(provider, ask, model):
    provider.answer(openai("Hi.", usage=None))
    assert (await ask(model, input_price=1, output_price=1)).usage == Usage(0, 0, 0, None)


async def test_without_a_price_the_cost_is_unknown(provider, ask, model):
    provider.answer(openai("Hi."))
    assert (await ask(model)).usage == Usage(1000, 100, 0, None)


async def test_cached_tokens_have_their_own_price(provider, ask, model):
    provider.answer(openai("Hi.", usage=USAGE | {"prompt_tokens_details": {"cached_tokens": 800}}))
    reply = await ask(model, input_price=10, output_price=20, cached_price=1)
    assert reply.usage == Usage(1000, 100, 800, pytest.approx((200 * 10 + 800 * 1 + 100 * 20) / 1e6))


async def test_anthropics_cache_is_counted_at_its_listed_prices(provider, ask):
    provider.answer(anthropic("Hi.", usage={"cache_read_input_tokens": 500, "cache_creation_input_tokens": 200}))
    reply = await ask("anthropic/claude-sonnet-4-6")
    assert reply.usage == Usage(1700, 100, 500, pytest.approx((1000 * 3 + 500 * 0.3 + 200 * 3.75 + 100 * 15) / 1e6))


@pytest.mark.parametrize(("billed", "cost"), [({"cost": 0.0123}, 0.0123), ({}, None)])
async def test_openrouters_cost_is_what_it_bills(provider, ask, billed, cost):
    provider.answer(openai("Hi.", usage=USAGE | billed))
    assert (await ask("openrouter/~maker/m")).usage.cost_usd == cost
    assert provider.seen[0].body["model"] == "~maker/m"


async def test_geminis_tokens_are_counted(provider, ask):
    provider.answer(gemini("H", "i."))
    reply = await ask("gemini/gemini-3.5-flash", input_price=2, output_price=10)
    assert (reply.text, reply.usage) == ("Hi.", Usage(1000, 100, 0, pytest.approx(0.003)))


async def test_anthropics_token_limit_is_reported(provider, ask):
    provider.answer(anthropic(tool_use(""), stop="max_tokens"))
    assert (await ask("anthropic/claude-sonnet-4-6")).finish == "length"


async def test_a_call_that_gemini_could_not_form_is_asked_for_again(provider, ask):
    provider.answer(gemini("", finish="MALFORMED_FUNCTION_CALL"), gemini("Whole."))
    assert (await ask("gemini/gemini-3.5-flash")).text == "Whole."


async def test_reasoning_is_not_shown_and_goes_back_to_its_model(provider, ask):
    signature = {"google": {"thought_signature": "c2ln"}}
    call = fragment(A, "read", id="x", index=0, extra_content=signature)
    provider.answer(openai({"reasoning_content": "Let me "}, {"reasoning_content": "look."}, call), openai("Seen."))
    reply = await ask("openai/m")
    assert ask.shown == []
    await ask("openai/m", [Step(1, reply, (ToolResult("text"),))])
    message = provider.seen[-1].body["messages"][2]
    assert (message["reasoning_content"], message["tool_calls"][0]["extra_content"]) == ("Let me look.", signature)


async def test_reasoning_details_are_joined_block_by_block(provider, ask, model):
    text = {"type": "reasoning.text", "index": 0}
    encrypted = {"type": "reasoning.encrypted", "index": 1, "data": "c2ln"}
    parts = [text | {"text": "Let me "}, text | {"text": "look."}, text | {"signature": "s1"}, encrypted]
    provider.answer(openai(*({"reasoning_details": [part]} for part in parts), "Seen."))
    expected = [text | {"text": "Let me look.", "signature": "s1"}, encrypted]
    assert (await ask(model)).provider_data == {"reasoning_details": expected}


async def test_the_responses_api_carries_a_call_and_its_reasoning(provider, ask):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"}
    call = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "read", "arguments": A}
    provider.answer(responses(thought, call))
    reply = await ask("openai/responses/gpt-6-sol")
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("read", A)]
    assert reply.usage.cost_usd > 0
    await ask("openai/responses/gpt-6-sol", [Step(1, reply, (ToolResult("text"),))])
    request = provider.seen[-1]
    assert request.path == "/v1/responses"
    assert [item["type"] for item in request.body["input"][-3:]] == [
        "reasoning",
        "function_call",
        "function_call_output",
    ]
    assert request.body["input"][-3]["encrypted_content"] == "c2ln"


async def test_a_server_that_does_not_stream_is_understood(provider, ask):
    calls = [{"function": {"name": "read", "arguments": json.loads(text)}} for text in (A, B)]
    choice = {"message": {"content": "Look.", "tool_calls": calls}, "finish_reason": "tool_calls"}
    provider.answer(Raw(json.dumps({"choices": [choice], "usage": USAGE}), 200, {"Content-Type": "application/json"}))
    reply = await ask("openai/m")
    assert (reply.text, [call.arguments for call in reply.tool_calls]) == ("Look.", ['{"path":"a"}', '{"path":"b"}'])
