"""Settings, skills, caching and structured output, as the provider gets them."""

import json

import pytest

from headrace.actors.model import check_model
from headrace.errors import SetupError
from headrace.messages.config import Config
from headrace.messages.wire import TaskOptions
from tests.actors.model.providers import anthropic, fragment, gemini, openai, refusal, tool_use

pytestmark = pytest.mark.asyncio

CLAUDE = "anthropic/claude-sonnet-4-6"
ANSWERS = {
    "openai/m": openai("Hi."),
    "hosted_vllm/m": openai("Hi."),
    CLAUDE: anthropic("Hi."),
    "gemini/m": gemini("Hi."),
}
SKILLS = {
    "skills/tea.md": "---\nname: tea\ndescription: About tea.\nkeywords: [oolong]\n---\nSteep it.",
    "skills/jam.md": "---\nname: jam\ndescription: About jam.\n---\nBoil it.",
}
CALLBACKS = """
import itertools

import headrace

steps = itertools.count()
agent = headrace.Agent(
    system_prompt=lambda _: "It is late.",
    prepare_step=lambda _: headrace.NextStep(model="other", max_tokens=9, active_tools=()) if next(steps) else None,
)
"""


def options(**fields):
    return {"options": TaskOptions(**fields)}


def calling(name="add", arguments="{}"):
    return openai(fragment(arguments, name, id="x", index=0), finish="tool_calls")


async def test_a_task_overrides_the_agents_settings_for_its_turn(deploy, provider, model):
    provider.answer(openai("Hi."))
    top = (
        'temperature = 0.5\nmax_tokens = 77\nactive_tools = ["add", "bash", "read_file"]\nprovider_options = {seed = 1}'
    )
    async with deploy(model, top) as client:
        given = {"temperature": 0, "tool_order": ["read_file"], "tool_choice": "add", "provider_options": {"min_p": 1}}
        first = await client.run("One.", options=given)
        await client.run("Two.", run_id=first.run_id, options={"active_tools": ["add", "write_file"]})
    one, two = (seen.body for seen in provider.seen)
    assert [tool["function"]["name"] for tool in one["tools"]] == ["read_file", "add", "bash"]
    assert (one["temperature"], one["max_tokens"], one["min_p"], "seed" in one) == (0, 77, 1, False)
    assert one["tool_choice"] == {"type": "function", "function": {"name": "add"}}
    assert [tool["function"]["name"] for tool in two["tools"]] == ["add"]
    assert (two["temperature"], two["seed"], "tool_choice" in two) == (0.5, 1, False)


async def test_settings_are_translated_for_anthropic(ask, provider):
    provider.answer(anthropic("Hi."))
    await ask(CLAUDE, task=options(tool_choice="required", max_tokens=9, temperature=0.2))
    body = provider.seen[0].body
    assert (body["tool_choice"]["type"], body["max_tokens"], body["temperature"]) == ("any", 9, 0.2)


@pytest.mark.parametrize("model", ANSWERS)
async def test_provider_options_only_reach_the_body(ask, provider, model):
    provider.answer(ANSWERS[model])
    # As arguments, litellm would take the last two for its own settings.
    given = {"prompt_cache_key": "k", "caching": True, "roles": {"a": 1}}
    assert (await ask(model, task=options(provider_options=given))).text == "Hi."
    assert {name: provider.seen[0].body[name] for name in given} == given


async def test_provider_options_replace_nothing(ask, provider, model):
    names = "model Messages tools stream stream_options system system_instruction toolConfig mcp_servers container"
    more = "api_base base_url api_key API-KEY extra_headers extra_body mock_response fallbacks num_retries temperature"
    for name in f"{names} {more}".split():
        failed = await ask(model, task=options(provider_options={name: provider.url}, temperature=1))
        assert (failed.reason, name in failed.error) == ("invalid_options", True)
    assert provider.seen == []
    with pytest.raises(SetupError, match="`provider_options` cannot set 'model'"):
        check_model(Config(provider_options={"model": "m"}))


async def test_a_forced_tool_that_is_not_active_names_both_options(ask):
    failed = await ask("openai/m", task=options(tool_choice="bash", active_tools=("read_file",)))
    assert "`tool_choice`" in failed.error and "`active_tools`" in failed.error


async def test_the_prefix_is_byte_identical_across_steps_and_turns(deploy, provider):
    bodies = []

    def recording(answer):
        async def send(request):
            bodies.append(await request.read())
            return provider.response(answer)

        return send

    answers = [
        calling(),
        openai("One."),
        calling(),
        openai("2"),
        calling("load_skill", '{"name": "jam"}'),
        openai("3."),
    ]
    provider.answer(*map(recording, answers))
    async with deploy(files=SKILLS) as client:
        run_id = (await client.run("Plain.")).run_id
        await client.run("OOLONG?", run_id=run_id, context="today", output_schema={"type": "integer"})
        await client.run("And?", run_id=run_id)
    open_ended = [body.removesuffix(b"]}") for body in bodies]
    assert all(body.startswith(open_ended[1]) for body in bodies[2:])
    assert bodies[1].startswith(open_ended[0]) and bodies[3].startswith(open_ended[2])
    assert b"- tea: About tea." in bodies[0] and b"- jam: About jam." in bodies[0]
    assert [b"Steep it." in body for body in bodies] == [False, False, True, True, False, False]
    assert [b"Boil it." in body for body in bodies] == [False] * 5 + [True]


async def test_anthropics_cache_is_marked_and_priced(deploy, provider):
    cached = {"cache_read_input_tokens": 10_000, "cache_creation_input_tokens": 2000}
    provider.answer(anthropic("1."), anthropic("2."), anthropic(tool_use("{}"), stop="tool_use"), anthropic("3."))
    async with deploy(CLAUDE, files=SKILLS) as client:
        run_id = (await client.run("One.")).run_id
        await client.run("Two.", run_id=run_id)
        await client.run("Oolong.", run_id=run_id)
        provider.answer(anthropic("4.", usage=cached))
        usage = (await client.run("Four.", run_id=run_id)).usage
    assert len({json.dumps([seen.body["tools"], seen.body["system"]]) for seen in provider.seen}) == 1
    body = provider.seen[3].body
    assert "cache_control" in body["system"][0]
    marked = ["cache_control" in message["content"][-1] for message in body["messages"]]
    assert marked == [False, True, False, True, False, False, True]
    assert (usage.input_tokens, usage.cached_tokens) == (13_000, 10_000)
    assert usage.cost_usd == pytest.approx((1000 * 3 + 10_000 * 0.3 + 2000 * 3.75 + 100 * 15) / 1e6)


async def test_an_answer_that_does_not_fit_the_schema_is_sent_back(deploy, provider, model):
    provider.answer(calling(), openai('{"n": "two"}'), openai('```json\n{"n": 2}\n```'))
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    async with deploy(model) as client:
        assert (await client.run("Add.", output_schema=schema)).output == {"n": 2}
    messages = provider.seen[-1].body["messages"]
    assert '"n":{"type":"integer"}' in messages[1]["content"]
    assert "$.n" in messages[-1]["content"]


async def test_a_retry_is_asked_what_the_failed_turn_was(deploy, provider):
    provider.answer(refusal(400, "No."), openai("4"))
    async with deploy(files=SKILLS) as client:
        failed = await client.run("Oolong?", context="today", output_schema={"type": "integer"})
        assert (await client.wait(await client.retry(failed.run_id))).output == 4
    assert provider.seen[1].body == provider.seen[0].body
    assert "today" in provider.seen[1].body["messages"][-1]["content"]


async def test_callbacks_add_to_the_system_prompt_and_choose_a_steps_model_and_tools(deploy, provider):
    provider.answer(anthropic(tool_use("{}"), stop="tool_use"), anthropic("Hi."))
    other = f'[models.other]\nmodel = "anthropic/other"\nurl = "{provider.url}"'
    async with deploy(CLAUDE, endpoint=other, files={"agent.py": CALLBACKS}) as client:
        assert (await client.run("Go.")).response == "Hi."
    first, second = (seen.body for seen in provider.seen)
    assert [(block["text"].strip(), "cache_control" in block) for block in first["system"]] == [
        ("Help.", True),
        ("It is late.", False),
    ]
    assert (first["model"], second["model"], second["max_tokens"]) == ("claude-sonnet-4-6", "other", 9)
    assert first["tools"] and "add" not in [tool["name"] for tool in second.get("tools", ())]
