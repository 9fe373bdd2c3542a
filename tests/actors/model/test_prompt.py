import json
import re

import pytest
from msgspec.structs import replace

from headrace.actors.model import prompt as prompt_module
from headrace.actors.model.prompt import EMPTY_REPLY, NO_ANSWER, Prompts
from headrace.actors.model.target import resolve
from headrace.agent.folder import load_agent
from headrace.messages.config import Config
from headrace.messages.entries import Replied, Submitted, ToolCall
from headrace.messages.history import Step, ToolResult
from headrace.messages.models import Endpoint

REVISION = load_agent().revision
THINKING = {"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}]}


def task(text, context=None, revision="r1"):
    return Submitted(text, text, REVISION.plan(revision), context=context)


def step(number, *calls, text="", model="openai/m", data=None):
    reply = Replied(str(number), model, text, calls, provider_data=data)
    return Step(number, reply, tuple(ToolResult(f"result {number}.{n}") for n in range(len(calls))))


def take(prompts, history, model="openai/m", run="run"):
    target = resolve(Config(model="it", models={"it": Endpoint(model, "http://127.0.0.1:9")}))
    current = [item for item in history if isinstance(item, Submitted)][-1]
    return prompts.take(run, REVISION, current, target, history)


def messages(history, model="openai/m"):
    return json.loads(b"[" + take(Prompts(), history, model).messages + b"]")[1:]


@pytest.mark.parametrize(("context", "shown"), [('say "hi"', 'say "hi"'), ({"a": 1}, '{"a":1}'), (0, "0")])
def test_context_is_shown_during_its_turn_only(context, shown):
    first = task("One.", context)
    assert messages([first])[0]["content"] == f"<context>\n{shown}\n</context>\n\nOne."
    assert messages([first, step(1, text="Done."), task("Two.")])[0]["content"] == "One."


def test_roles_alternate_whatever_became_of_earlier_turns():
    history = [task("1"), task("2"), step(1, text=" \n"), task("3"), step(2, ToolCall("t", "{}", "x")), task("4")]
    assert [(message["role"], message["content"]) for message in messages(history)] == [
        ("user", "1"),
        ("assistant", NO_ANSWER),
        ("user", "2"),
        ("assistant", EMPTY_REPLY),
        ("user", "3"),
        ("assistant", None),
        ("tool", "result 2.0"),
        ("assistant", NO_ANSWER),
        ("user", "4"),
    ]


def test_missing_and_repeated_ids_become_distinct_and_stay_paired():
    same, none = ToolCall("t", "{}", "call_0"), ToolCall("t", "{}")
    sent = messages([task("Go."), step(1, same, same, none), step(2, same, none)])
    call_ids = [call["id"] for message in sent for call in message.get("tool_calls", ())]
    assert call_ids == [message["tool_call_id"] for message in sent if message["role"] == "tool"]
    assert (call_ids[0], len(set(call_ids))) == ("call_0", 5)
    assert all(re.fullmatch("[a-z0-9]{9}", call_id) for call_id in call_ids[1:])


@pytest.mark.parametrize("raw", ["", " ", "[]", "null", '{"a": oops}', '{"a": "cut', "[" * 5000])
def test_what_goes_on_the_wire_is_a_valid_call(raw):
    [call] = messages([task("Go."), step(1, ToolCall("no such.tool", raw, "x"))])[1]["tool_calls"]
    assert call["function"] == {"name": "no_such_tool", "arguments": "{}"}


@pytest.mark.parametrize(
    ("maker", "asked", "kept"),
    [
        ("anthropic/a", "anthropic/b", True),
        ("anthropic/a", "gemini/a", False),
        ("openai/a", "openai/a", True),
        ("openai/a", "openai/b", False),
    ],
)
def test_a_providers_own_data_goes_to_no_other(maker, asked, kept):
    call = ToolCall("t", "{}", "their-id", {"extra_content": {"signature": "c2ln"}})
    sent = json.dumps(messages([task("One."), step(1, call, model=maker, data=THINKING), task("Two.")], asked))
    assert [mark in sent for mark in ("their-id", "extra_content", "thinking_blocks")] == [kept] * 3


@pytest.mark.parametrize("changed", [task("2", context="gone"), task("2", revision="r0")])
def test_thinking_is_left_out_up_to_a_turn_that_now_reads_otherwise(changed):
    history = []
    for number, turn in enumerate([task("1"), changed, task("3"), task("4", context="here")]):
        history += [turn, step(number, text="Done.", data=THINKING)]
    replies = [message for message in messages(history) if message["role"] == "assistant"]
    assert ["thinking_blocks" in reply for reply in replies] == [False, False, True, True]


def test_a_step_encodes_only_what_is_new(monkeypatch):
    prompts, history, encoded = Prompts(), [task("Go.")], []
    prompts.keep("run", take(prompts, history))
    encode = prompt_module.encode
    monkeypatch.setattr(prompt_module, "encode", lambda message: encoded.append(message) or encode(message))
    for number in range(1, 51):
        history.append(step(number, ToolCall("t", "{}", "x")))
        prompts.keep("run", prompt := take(prompts, history))
    assert len(encoded) == 100
    assert prompt.messages == take(Prompts(), history).messages


def test_a_kept_prompt_is_not_used_for_another_history():
    prompts, first = Prompts(), task("Go.")
    prompts.keep("run", take(prompts, [first, step(1, text="Old.")]))
    assert b"Old." not in take(prompts, [first, step(1, text="New.")]).messages
    prompts.keep("run", take(prompts, [first]))
    assert b"<context>" in take(prompts, [replace(first, context="now")]).messages


def test_kept_prompts_have_a_bound(monkeypatch):
    prompts, history = Prompts(), [task("Go.")]
    old, new = take(prompts, history, run="old"), take(prompts, history, run="new")
    monkeypatch.setattr(prompt_module, "MAX_KEPT_BYTES", new.size_bytes)
    prompts.keep("old", old)
    prompts.keep("new", new)
    assert take(prompts, history, run="old") is not old
    assert take(prompts, history, run="new") is new
