"""Fallbacks, throttling, and the limits that hold across workers."""

import asyncio
import os
from collections import Counter

import pytest

from headrace.actors.model import check_model, retries
from headrace.actors.model.throttle import Throttle
from headrace.errors import SetupError
from headrace.messages.config import Config
from headrace.messages.models import Endpoint
from tests.actors.model.providers import begin, openai, refusal
from tests.support.processes import Cli
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio

BATCH = int(os.environ.get("HEADRACE_TEST_BATCH", "250"))
SLOW_DOWN = refusal(429, "Slow down.")
PRICED = "input_price = 1000\noutput_price = 0"
"""A dollar a call."""


class Busy:
    """A model that takes a moment, and answers 429 above its limit."""

    def __init__(self, provider, limit=10_000):
        self.open = self.most = self.refused = 0
        self._provider, self._limit = provider, limit
        provider.answer(self)

    async def __call__(self, _):
        if self.open >= self._limit:
            self.refused += 1
            return self._provider.response(refusal(429, "Slow down.", {"Retry-After": "1"}))
        self.open += 1
        self.most = max(self.most, self.open)
        try:
            await asyncio.sleep(0.05)
        finally:
            self.open -= 1
        return self._provider.response(openai("Hi."))


@pytest.fixture
def cli(tmp_path):
    commands = Cli(tmp_path)
    yield commands
    commands.stop()


async def batch(client, tasks):
    tickets = []
    for start in range(0, tasks, 250):
        tickets += await asyncio.gather(*(client.submit("Go.") for _ in range(min(250, tasks - start))))
    return [await client.wait(ticket) for ticket in tickets]


def spare(provider, name="spare", model="openai/spare"):
    return f'[models.{name}]\nmodel = "{model}"\nurl = "{provider.url}"\nmax_retries = 0\n'


@pytest.mark.parametrize(
    "failure",
    [refusal(503, "Down."), refusal(401, "Who?"), refusal(429, "Later.", {"Retry-After": "60"})],
    ids=range(3),
)
async def test_fallbacks_are_tried_in_order(deploy, provider, failure):
    provider.answer(failure, failure, openai("Hi."), failure)
    top = 'fallback_models = ["spare", "last"]\nprovider_options = {seed = 1}'
    async with deploy(
        top=top, endpoint=f"max_retries = 0\n{spare(provider)}{spare(provider, 'last', 'hosted_vllm/z')}"
    ) as client:
        result = await client.run("Go.")
        assert result.response == "Hi."
        (replied,) = (await client.timeline(result.run_id)).every_call()
        assert [(each.model, each.wait_secs) for each in replied.setbacks] == [
            ("openai/m", None),
            ("openai/spare", None),
        ]
        assert [(s.body["model"], s.body.get("seed")) for s in provider.seen] == [("m", 1), ("spare", 1), ("z", None)]
        provider.answer(failure, refusal(400, "No."))
        failed = await client.run("Go.")
        assert failed.reason != "model_refused" and "openai/m" in failed.error and "hosted_vllm/z" in failed.error
        provider.seen.clear()
        assert ((await client.run("Go.")).reason, len(provider.seen)) == ("model_refused", 1)


async def test_fallbacks_are_checked_at_start(provider):
    config = Config(model="it", models={"it": Endpoint("openai/m", provider.url)}, fallback_models=("nonesuch",))
    with pytest.raises(SetupError, match=r"`fallback_models`.*nonesuch"):
        check_model(config)


async def test_a_429_spends_no_retry(ask, provider, model):
    provider.answer(*[SLOW_DOWN] * 5, openai("Hi."))
    assert (await ask(model, max_retries=0)).text == "Hi."


async def test_calls_give_up_together_on_a_model_that_only_answers_429(ask, provider):
    provider.answer(SLOW_DOWN)
    failures = await asyncio.gather(*(ask("openai/m", throttled_secs=0.3) for _ in range(30)))
    assert {failed.reason for failed in failures} == {"rate_limited"}
    assert all("Slow down" in failed.error and "`throttled_secs`" in failed.error for failed in failures)


async def test_one_call_meets_only_so_many_429(ask, provider, monkeypatch):
    monkeypatch.setattr(retries, "MAX_REFUSALS", 4)
    provider.answer(SLOW_DOWN)
    assert ((await ask("openai/m")).reason, len(provider.seen)) == ("rate_limited", 4)


async def test_a_429_holds_other_calls_back_and_a_cancelled_one_loses_no_room():
    throttle = Throttle()
    assert await throttle.enter(0, 600) and await throttle.enter(0, 600)
    throttle.refused("Slow down.", 0)
    throttle.leave()
    second, third = (asyncio.create_task(throttle.enter(0, 1e12)) for _ in range(2))
    await asyncio.sleep(0)
    assert not second.done()
    throttle.leave()
    second.cancel()
    assert await third


async def test_a_batch_completes_against_a_model_that_answers_429_above_its_limit(deploy, provider):
    busy = Busy(provider, 20 if BATCH >= 1000 else 5)
    async with deploy(endpoint="max_retries = 0") as client:
        results = await batch(client, BATCH)
    assert Counter(result.state for result in results) == {"completed": BATCH}
    assert len(provider.seen) - busy.refused == BATCH
    assert 0 < busy.refused < 2 * BATCH


async def test_max_concurrent_holds_across_workers(deploy, provider):
    busy = Busy(provider)
    async with deploy(endpoint="max_concurrent = 3") as client, deploy(endpoint="max_concurrent = 3", kinds=["model"]):
        assert {result.state for result in await batch(client, 30)} == {"completed"}
    assert 1 < busy.most <= 3


async def test_requests_per_minute_holds_across_workers(deploy, provider):
    provider.answer(openai("Hi."))
    paced = "requests_per_minute = 600"
    async with deploy(endpoint=paced) as client, deploy(endpoint=paced, kinds=["model"]):
        began = asyncio.get_running_loop().time()
        assert {result.state for result in await batch(client, 12)} == {"completed"}
    assert all(seen.at - began >= n * 0.1 - 0.01 for n, seen in enumerate(provider.seen))


async def test_the_daily_cap_holds_for_a_burst_across_workers_and_the_run_goes_on_later(deploy, provider):
    Busy(provider)
    capped = {"top": "limits = {daily_cost_usd = 10}", "endpoint": PRICED}
    async with deploy(**capped) as client, deploy(**capped, kinds=["model"]):
        results = await batch(client, 40)
    assert Counter(result.reason for result in results) == {"finished": 10, "daily_cost_budget": 30}
    assert len(provider.seen) == 10
    stopped = next(result for result in results if result.state == "failed")
    async with deploy(top="limits = {daily_cost_usd = 11}", endpoint=PRICED) as client:
        assert (await client.run("Go on.", run_id=stopped.run_id)).response == "Hi."
        assert (await client.run("Go on.", run_id=stopped.run_id)).reason == "daily_cost_budget"


async def test_the_daily_cap_takes_nothing_unknown_for_free(deploy, provider):
    provider.answer(openai("Hi.", usage=None))
    async with deploy(top="limits = {daily_cost_usd = 0.01}") as client:
        assert ((await client.run("Go.")).reason, provider.seen) == ("cost_unknown", [])
    async with deploy(top="limits = {daily_cost_usd = 0.01}", endpoint=PRICED) as client:
        assert [(await client.run("Go.")).reason for _ in range(2)] == ["finished", "daily_cost_budget"]


async def test_without_limits_nothing_is_stored_for_them(deploy, provider):
    provider.answer(openai("Hi."))
    async with deploy() as client:
        await client.run("Go.")
        names, streams = client.deployment.names, (await client.deployment.bus.api("STREAM.NAMES"))["streams"]
    assert names.slot_stream not in streams and names.meter_stream not in streams


async def test_a_worker_killed_within_a_compaction_frees_its_slots_and_its_spending_stays(
    deploy, provider, cli, server
):
    async def stall(_):
        await asyncio.Event().wait()

    async def is_summarising():
        return len(provider.seen) == 3

    too_long = refusal(400, "prompt is too long")
    provider.answer(openai("Long. " * 100), too_long, stall, openai("Summary."), openai("Two."))
    settings = {"top": "limits = {daily_cost_usd = 3}", "endpoint": f"max_concurrent = 1\n{PRICED}"}
    async with deploy(**settings, kinds=["supervisor"]) as client:
        worker = await asyncio.to_thread(cli.serve, "actor", "model", "--nats", server.url)
        ticket = await client.submit("Two.", run_id=(await client.run("One.")).run_id)
        await eventually(is_summarising)
        worker.kill()
        async with deploy(**settings, kinds=["model"]):
            assert (await client.wait(ticket, 40)).response == "Two."
            assert (await client.run("Three.")).reason == "daily_cost_budget"
    assert provider.seen[3].body == provider.seen[2].body
    assert "Summary." in provider.seen[4].body["messages"][1]["content"]


async def test_cancel_hangs_up_on_the_model_and_frees_the_slot(deploy, provider, model):
    hung_up = asyncio.Event()

    async def stall(request):
        try:
            response = await begin(request, openai("Half a", finish=None))
            while True:
                await asyncio.sleep(0.05)
                await response.write(openai(" word", finish=None).body.encode())
        finally:
            hung_up.set()

    provider.answer(stall, openai("Hi."))
    async with deploy(model, endpoint="max_concurrent = 1") as client:
        live = await client.connection.subscribe(client.deployment.names.live("*"))
        ticket = await client.submit("Go.")
        await live.next_msg(40)
        await client.cancel(await client.run_id(ticket))
        assert (await client.wait(ticket)).state == "cancelled"
        await asyncio.wait_for(hung_up.wait(), 20)
        assert (await client.run("Go.", timeout_secs=40)).response == "Hi."
