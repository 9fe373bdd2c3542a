"""What only the direct path has to get right: connections, proxies and servers that differ."""

import asyncio

import pytest

from headrace.actors.model import retries
from headrace.testing import Raw
from tests.actors.model.providers import Provider, begin, chunk, events, openai, refusal

pytestmark = pytest.mark.asyncio


async def test_calls_share_a_connection(provider, ask):
    provider.answer(openai("Hi."))
    for _ in range(3):
        await ask("openai/m")
    assert len({request.peer for request in provider.seen}) == 1


async def test_a_dropped_kept_alive_connection_costs_no_retry(provider, ask, monkeypatch):
    async def once_a_connection(request):
        peers = [seen.peer for seen in provider.seen]
        if peers.count(request.transport.get_extra_info("peername")) > 1:
            request.transport.abort()
        return await begin(request, openai("Hi."))

    monkeypatch.setattr(retries, "FIRST_BACKOFF_SECS", 1000)
    provider.answer(once_a_connection)
    replies = await asyncio.gather(*(ask("openai/m", max_retries=0) for _ in range(3)))
    replies += [await ask("openai/m", max_retries=0) for _ in range(4)]
    assert [reply.text for reply in replies] == ["Hi."] * 7
    assert len(provider.seen) > 7


async def test_a_response_that_stays_open_after_its_end_is_not_waited_for(provider, ask):
    async def stay(request):
        await begin(request, openai("Hi."))
        await asyncio.Event().wait()

    provider.answer(stay)
    assert (await ask("openai/m")).usage.input_tokens == 1000


async def test_a_finished_reply_is_kept_when_only_its_counts_are_lost(provider, ask):
    async def lose(request):
        transports.append(request.transport)
        await begin(request, events(chunk({"content": "Hi."}, "stop")))
        await asyncio.Event().wait()

    transports = []
    ask.write = lambda _: transports[0].close()
    provider.answer(lose)
    reply = await ask("openai/m")
    assert (reply.text, reply.usage.cost_usd, len(provider.seen)) == ("Hi.", None, 1)


async def test_a_server_that_refuses_stream_options_is_not_sent_them_again(provider, ask):
    provider.answer(refusal(422, "Extra inputs are not permitted: stream_options"), openai("Hi."))
    assert [(await ask("openai/m", max_retries=0)).text for _ in range(2)] == ["Hi.", "Hi."]
    assert ["stream_options" in request.body for request in provider.seen] == [True, False, False]


async def test_a_query_in_the_url_is_kept(provider, ask):
    provider.answer(openai("Hi."))
    await ask("openai/m", url=f"{provider.url}/?api-version=1")
    assert provider.seen[0].path == "/v1/chat/completions?api-version=1"


async def test_a_redirect_is_not_followed(provider, ask):
    async with Provider() as other:
        provider.answer(Raw("", 307, {"Location": f"{other.url}/chat/completions"}))
        failed = await ask("openai/m")
    assert (failed.reason, other.seen) == ("unknown_model", [])


async def test_a_web_page_points_to_the_url(provider, ask):
    provider.answer(Raw("<html></html>", 200, {"Content-Type": "text/html"}))
    failed = await ask("openai/m")
    assert (failed.reason, len(provider.seen)) == ("unknown_model", 1)
    assert "ends in /v1" in failed.error


async def test_a_proxy_carries_requests_for_other_hosts(provider, ask, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", provider.origin)
    provider.answer(openai("Hi."))
    assert (await ask("openai/m", url="http://models.invalid/v1")).text == "Hi."
    assert provider.seen[0].headers["Host"] == "models.invalid"


async def test_loopback_goes_past_the_proxy(provider, ask, monkeypatch):
    provider.answer(openai("Hi."))
    async with Provider() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.origin)
        assert ((await ask("openai/m")).text, proxy.seen) == ("Hi.", [])
