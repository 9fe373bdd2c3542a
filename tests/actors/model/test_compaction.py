"""A history that outgrows the model, through the real stack."""

import json

import pytest

from headrace.actors.model.summary import summary_request
from headrace.messages.entries import Returned, Submitted
from headrace.messages.history import Note
from headrace.run.model import MAX_COMPACTIONS
from headrace.testing import ScriptedModel, call
from tests.actors.model.providers import openai, refusal
from tests.support.hosting import hosted

pytestmark = pytest.mark.asyncio

TOO_LONG = refusal(400, "This model's maximum context length is exceeded.")


def size(request):
    return len(json.dumps(request.messages))


@pytest.fixture
def scripted():
    with ScriptedModel() as model:
        yield model


async def test_no_budget_separates_a_call_from_its_result(server, scripted, agent, tmp_path):
    """The scripted model refuses an unpaired item, which would fail the turn for another reason."""
    budget, summarised, notes = 0, set(), str(tmp_path / "notes")

    def script(request):
        if not budget:
            two = call("note", path=notes, result_bytes=300) + call("note", path=notes, result_bytes=400)
            return "Seen. " * 30 if request.texts("tool") else two
        if size(request) > budget:
            return TOO_LONG
        if request.wants_summary:
            summarised.add(budget)
        return "Short."

    scripted.script = script
    reasons = {}
    async with hosted(server.url, scripted, agent) as client:
        for limit in range(100, 2200, 50):
            budget = 0
            run_id = (await client.run("Look.")).run_id
            budget = limit
            reasons[limit] = (await client.run("And?", run_id=run_id)).reason
            if limit in summarised:
                stored = [entry.body for entry in (await client.show(run_id)).entries]
                assert [body.text for body in stored if isinstance(body, Submitted)] == ["Look.", "And?"]
                assert sorted(len(body.text) for body in stored if isinstance(body, Returned)) == [300, 400]
    assert set(reasons.values()) == {"context_overflow", "finished"}
    assert {reason for limit, reason in reasons.items() if limit >= 800} == {"finished"}
    assert len(summarised) > 10 and 2150 not in summarised


@pytest.mark.parametrize("summary", [TOO_LONG, "Short.", "Longer than what it sums up. " * 500], ids=range(3))
async def test_a_model_that_always_overflows_ends_the_turn_and_not_the_run(server, scripted, summary):
    async with hosted(server.url, scripted) as client:
        scripted.script = lambda _: "Long. " * 1000
        run_id = (await client.run("One.")).run_id
        scripted.script = lambda request: summary if request.wants_summary else TOO_LONG
        assert (await client.run("Two.", run_id=run_id)).reason == "context_overflow"
        summaries = [request for request in scripted.requests if request.wants_summary]
        steps = [size(request) for request in scripted.requests[1:] if not request.wants_summary]
        assert 0 < len(summaries) <= MAX_COMPACTIONS
        assert size(summaries[0]) > size(summaries[-1])
        assert steps == sorted(set(steps), reverse=True)
        assert not any("tools" in request.body for request in summaries)
        scripted.script = lambda _: "Back."
        assert (await client.run("Three.", run_id=run_id)).response == "Back."


async def test_a_model_that_repeats_one_call_ends_the_turn_and_not_the_run(server, scripted, make_agent, agent):
    again = call("note", path=str(agent.parent / "notes"), result_bytes=500)
    scripted.script = lambda request: "Short." if request.wants_summary else TOO_LONG if size(request) > 3000 else again
    async with hosted(server.url, scripted, make_agent({"headrace.toml": "[limits]\nmax_steps = 20"})) as client:
        stuck = await client.run("Go.")
        assert stuck.reason == "out_of_iterations"
        assert sum(request.wants_summary for request in scripted.requests) > 2
        scripted.script = lambda _: "Back."
        assert (await client.run("Stop.", run_id=stuck.run_id)).response == "Back."


async def test_a_known_size_saves_the_call_and_no_one_sees_the_summary(deploy, provider, model):
    provider.answer(openai("word " * 3000), openai("Summary."), openai("Two."))
    shown = []

    async def hear(message):
        shown.append(json.loads(message.data)["text"])

    async with deploy(model, endpoint="context_tokens = 2000") as client:
        run_id = (await client.run("One.")).run_id
        await client.connection.subscribe(client.deployment.names.live(run_id), cb=hear)
        assert (await client.run("Next.", run_id=run_id)).response == "Two."
        await client.connection.flush()
    _, summary, last = (json.dumps(seen.body["messages"]) for seen in provider.seen)
    assert len(summary) < 4600 and "Summary." in last and "word" not in last
    assert shown == ["Two."]


@pytest.mark.parametrize("text", [" " * 50_000, "-" * 50_000, "internationalisation " * 900], ids=range(3))
async def test_a_prompt_that_may_fit_is_sent(ask, provider, text):
    provider.answer(openai("Hi."))
    assert (await ask("openai/m", [Note(f"See:{text}")], context_tokens=2000)).text == "Hi."


@pytest.mark.parametrize("texts", [["é" * 10**6], ["a" * 9] * 5000, ["start", "b" * 10**5, "end"]], ids=range(3))
async def test_a_summarys_request_keeps_its_budget(texts):
    sizes = [len(summary_request(list(map(Note, texts)), 4000, n, overflowed=True).messages) for n in range(3)]
    assert sizes == sorted(set(sizes), reverse=True) and sizes[0] < 8600
