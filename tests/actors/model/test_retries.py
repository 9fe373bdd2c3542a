"""Failures that pass are retried, and the others end in one clear message."""

import asyncio
import logging
import socket
from email.utils import formatdate

import pytest

from headrace.actors.model import retries
from headrace.actors.model.retries import retry_after_secs
from headrace.testing import Raw
from tests.actors.model.providers import anthropic, begin, gemini, openai, refusal

KEY = "sk-test-4f9c1e77b2d04a6e93aa"
ANSWERS = {
    "openai/m": openai("Hi."),
    "hosted_vllm/m": openai("Hi."),
    "anthropic/claude-sonnet-4-6": anthropic("Hi."),
    "gemini/gemini-3.5-flash": gemini("Hi."),
}
every_provider = pytest.mark.parametrize("model", ANSWERS)


@pytest.mark.parametrize(
    ("headers", "secs"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": formatdate(1_000_030, usegmt=True)}, 30),
        ({"retry-after": formatdate(999_000, usegmt=True)}, 0),
        ({"retry-after": "soon"}, 0),
        ({"retry-after": "nan", "retry-after-ms": "inf"}, 0),
        ({"retry-after": "-3"}, 0),
        ({}, 0),
    ],
)
def test_retry_after_is_read_in_each_form(headers, secs):
    assert retry_after_secs(headers, now=1_000_000) == secs


@pytest.mark.asyncio
@every_provider
async def test_the_wait_that_a_server_asks_for_is_kept(provider, ask, model):
    provider.answer(refusal(429, "Slow down.", {"Retry-After": "0.3"}), ANSWERS[model])
    assert (await ask(model)).text == "Hi."
    first, second = provider.seen
    assert second.at - first.at >= 0.3


@pytest.mark.asyncio
@every_provider
async def test_a_wait_of_hours_fails_at_once(provider, ask, model):
    provider.answer(refusal(429, "Daily limit.", {"Retry-After": "7200"}))
    failed = await ask(model)
    assert (failed.reason, len(provider.seen)) == ("rate_limited", 1)
    assert "7,200 s" in failed.error


@pytest.mark.asyncio
@every_provider
@pytest.mark.parametrize(
    ("answer", "reason", "requests"),
    [
        (refusal(503, "Overloaded."), "model_unavailable", 3),
        (refusal(429, "Request too large for m on tokens per min."), "context_overflow", 1),
        (refusal(429, "Out of credit.", code="insufficient_quota"), "quota_exceeded", 1),
        (refusal(404, "model: m"), "unknown_model", 1),
        (refusal(400, "The model `m` does not exist."), "unknown_model", 1),
        (refusal(400, "prompt is too long: 300000 tokens > 200000 maximum"), "context_overflow", 1),
        (refusal(400, "API key not valid. Please pass a valid API key."), "missing_credentials", 1),
        (refusal(400, "Tools are switched off."), "model_refused", 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_each_refusal_has_its_reason(provider, ask, model, answer, reason, requests):
    provider.answer(answer)
    failed = await ask(model)
    assert (failed.reason, len(provider.seen)) == (reason, requests)
    assert model in failed.error
    assert answer.body.split('"')[5].rstrip(".") in failed.error
    assert "\n" not in failed.error
    assert "litellm" not in failed.error


@pytest.mark.asyncio
@every_provider
@pytest.mark.parametrize("status", [401, 500])
async def test_a_key_that_is_echoed_reaches_no_message(provider, ask, model, status, monkeypatch, caplog, capfd):
    monkeypatch.setenv("TEAM_PASS", KEY)
    caplog.set_level(logging.DEBUG)
    provider.answer(refusal(status, f"Bad: {KEY}, or {KEY[:16]}..., or sk-te*****{KEY[-4:]}."))
    failed = await ask(model, key_env="TEAM_PASS")
    assert KEY in str(provider.seen[0].headers)
    assert "Bad: " in failed.error
    printed = capfd.readouterr()
    assert printed.out == ""
    for text in (failed.error, caplog.text, printed.err):
        assert KEY[8:16] not in text
        assert KEY[-4:] not in text
    if status == 401:
        assert failed.reason == "invalid_credentials"
        assert "Set TEAM_PASS" in failed.error


@pytest.mark.asyncio
@pytest.mark.parametrize("model", [*ANSWERS, "mistral/m", "groq/m", "openrouter/a/m", "azure/m", "openai/responses/m"])
async def test_an_endpoint_of_its_own_never_gets_the_usual_key(provider, ask, model, monkeypatch):
    names = ["ANTHROPIC_AUTH_TOKEN", "AZURE_AD_TOKEN", "GOOGLE_API_KEY", "OPENAI_API_KEY"]
    for name in (*names, f"{model.partition('/')[0].upper()}_API_KEY"):
        monkeypatch.setenv(name, KEY)
    provider.answer(refusal(401, "Who are you?"))
    failed = await ask(model)
    assert provider.seen
    assert KEY not in str(provider.seen)
    assert failed.reason == "missing_credentials"
    assert "key_env" in failed.error


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("model", "url", "key"),
    [
        ("openai/m", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
        ("anthropic/claude-sonnet-4-6", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
        ("gemini/gemini-3.5-flash", "GEMINI_API_BASE", "GOOGLE_API_KEY"),
    ],
)
async def test_the_usual_variables_are_honoured(provider, ask, model, url, key, monkeypatch):
    monkeypatch.setenv(url, provider.origin)
    monkeypatch.setenv(key, f"{KEY}\n")
    provider.answer(ANSWERS[model])
    assert (await ask.by_name(model)).text == "Hi."
    assert {KEY, f"Bearer {KEY}"} & set(provider.seen[0].headers.values())


@pytest.mark.asyncio
async def test_anthropics_token_goes_in_its_own_header(provider, ask, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.origin)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    provider.answer(anthropic("Hi."))
    assert (await ask.by_name("anthropic/claude-sonnet-4-6")).text == "Hi."
    assert f"Bearer {KEY}" in provider.seen[0].headers.values()


@pytest.mark.asyncio
@every_provider
async def test_a_connection_dropped_before_any_answer_costs_no_retry(provider, ask, model):
    async def drop(request):
        request.transport.abort()
        await asyncio.Event().wait()

    provider.answer(drop, ANSWERS[model], drop)
    assert (await ask(model, max_retries=0)).text == "Hi."
    assert ((await ask(model, max_retries=0)).reason, len(provider.seen)) == ("model_unavailable", 4)


@pytest.mark.asyncio
async def test_a_server_that_is_down_is_named(ask, model):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        failed = await ask(model, url=url)
    assert failed.reason == "model_unavailable"
    assert url in failed.error
    assert "3 times" in failed.error
    assert "litellm" not in failed.error


@pytest.mark.asyncio
@pytest.mark.parametrize("begun", [False, True])
async def test_a_silent_server_is_given_up(provider, ask, model, begun):
    async def stall(request):
        if begun:
            await begin(request, openai("Half a", finish=None))
        await asyncio.Event().wait()

    provider.answer(stall)
    failed = await ask(model, idle_secs=0.2, max_retries=0)
    assert failed.reason == "model_unavailable"
    assert "silent for 0.2 s" in failed.error


@pytest.mark.asyncio
async def test_an_attempt_has_a_limit_of_its_own(provider, ask, monkeypatch):
    monkeypatch.setattr(retries, "MAX_ATTEMPT_SECS", 0.1)
    provider.answer(lambda _: asyncio.Event().wait())
    assert "took more than" in (await ask("openai/m", max_retries=0)).error


@pytest.mark.asyncio
async def test_a_cancelled_call_hangs_up(provider, ask, model):
    begun, hung_up = asyncio.Event(), asyncio.Event()

    async def stall(request):
        try:
            await begin(request, openai("Half a", finish=None))
            await asyncio.Event().wait()
        finally:
            hung_up.set()

    ask.write = lambda _: begun.set()
    provider.answer(stall)
    asking = asyncio.create_task(ask(model))
    await begun.wait()
    asking.cancel()
    await asyncio.wait_for(hung_up.wait(), 20)
    with pytest.raises(asyncio.CancelledError):
        await asking


@pytest.mark.asyncio
async def test_an_error_page_is_quoted_short_and_without_control_characters(provider, ask, model):
    provider.answer(Raw("\x1b[2J<html>\n" + "gateway " * 5000, 502, {"Content-Type": "text/html"}))
    failed = await ask(model, max_retries=0)
    assert failed.error.isprintable()
    assert "HTTP 502" in failed.error
    assert len(failed.error) < 700
