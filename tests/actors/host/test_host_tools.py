import asyncio
import json
import threading

import pydantic
import pytest

import headrace
from headrace import Agent
from headrace.actors.runs import Runs
from headrace.errors import UsageError
from headrace.messages.output import parse_output
from headrace.testing import call
from tests.support.hosting import NO_SANDBOX, hosted
from tests.support.waiting import eventually

TOOLS = '''
import dataclasses
import datetime
import sys
import threading

import headrace

from ._shared import FACTOR

meeting = threading.Barrier(12)


@dataclasses.dataclass
class Point:
    x: int
    y: int


@headrace.tool
def scale(point: Point, by: int = FACTOR) -> Point:
    """Scale a point."""
    return Point(point.x * by, point.y * by)


@headrace.tool
async def weekday(day: datetime.date) -> str:
    return day.strftime("%A")


@headrace.tool
def misbehave(how: str) -> object:
    if how == "exit":
        sys.exit(3)
    if how == "stop":
        next(iter(()))
    if how == "raise":
        raise TimeoutError("the database is slow")
    return {"surrogate": "a\\ud800b", "nothing": None, "large": "x" * 3_000_000, "huge": "x" * (17 << 20)}[how]


@headrace.tool
def meet() -> str:
    meeting.wait(30)
    return "met"
'''


@pytest.fixture
def stack(headrace_stack, make_agent):
    return headrace_stack((), make_agent({"tools/t.py": TOOLS, "tools/_shared.py": "FACTOR = 2"}), kinds=NO_SANDBOX)


def results_of(stack, *calls):
    stack.model.script = [sum(calls[1:], calls[0]), "Done."]
    assert stack.client.run("Go.", 60).state == "completed"
    return stack.model.requests[-1].texts("tool")


def test_arguments_arrive_as_their_types_and_results_go_back_as_text(stack):
    scaled, day = results_of(stack, call("scale", point={"x": 1, "y": 2}), call("weekday", day="2027-01-02"))
    assert (json.loads(scaled), day) == ({"x": 2, "y": 4}, "Saturday")
    offered = {tool["function"]["name"]: tool["function"] for tool in stack.model.requests[0].body["tools"]}
    assert (offered["scale"]["description"], offered["scale"]["parameters"]["required"]) == (
        "Scale a point.",
        ["point"],
    )


def test_what_goes_wrong_in_a_tool_is_told_to_the_model(stack):
    told = results_of(
        stack,
        call("scale", point={"x": "one", "y": 2}),
        call("scale", point={"x": 1, "y": 2}, times=3),
        *(call("misbehave", how=how) for how in ("raise", "exit", "stop", "surrogate", "nothing", "huge")),
    )
    expected = ["point.x", "times", "the database is slow", "SystemExit", "StopIteration", "a?b", "null", "limit"]
    for text, part in zip(told, expected, strict=True):
        assert part in text


def test_a_result_of_3_mb_reaches_the_model_whole(stack):
    assert results_of(stack, call("misbehave", how="large")) == ["x" * 3_000_000]


def test_blocking_tools_of_different_runs_run_at_once(stack):
    stack.model.script = [call("meet"), "Done."]
    for ticket in [stack.client.submit("Meet.") for _ in range(12)]:
        stack.client.wait(ticket, 60)
    assert [text for request in stack.model.requests for text in request.texts("tool")] == ["met"] * 12


@pytest.mark.asyncio
async def test_a_call_goes_only_to_a_host_with_the_turns_own_code(server, model, make_agent):
    def version(number):
        source = f"import headrace\n@headrace.tool\ndef version() -> int:\n    return {number}\n"
        return make_agent({"tools/v.py": source, "headrace.toml": 'name = "same"'}, f"v{number}")

    model.script = [call("version"), "Done."]
    async with hosted(server.url, model, version(1), ["supervisor", "model"]) as client:
        run = await client.run_id(ticket := await client.submit("Which?"))
        await eventually(lambda: client.deployment.journal.tail(run, "order.host.>"))
        async with hosted(server.url, model, version(2), ["host"]):
            await client.run("And now?", 30)
            assert await client.result(ticket) is None
            async with hosted(server.url, model, version(1), ["host"]):
                await client.wait(ticket, 30)
    assert [text for request in model.requests for text in request.texts("tool")] == ["2", "1"]


def test_a_tool_gets_its_scope_and_runs_commands_in_the_runs_sandbox(headrace_stack):
    scopes = []

    async def write(text: str, scope: headrace.Scope) -> bool:
        scopes.append(scope)
        return (await scope.exec(f"echo {text} > f")).ok

    def read(scope: headrace.Scope | None = None) -> object:
        scopes.append(scope)
        return scope.exec("cat f; exit 3")

    script = [call("write", text="hi") + call("read") + call("read", scope={"principal": "root"}), "Done."]
    stack = headrace_stack(script, Agent(tools=[write, read], runtime_context="the agent's"))
    result = stack.client.run("Go.", 60, principal="p", address="desk", metadata={"n": 1})
    wrote, output, forged = stack.model.requests[-1].texts("tool")
    assert (wrote, json.loads(output)["exit_code"]) == ("true", 3)
    assert json.loads(output)["output"].startswith("hi\n")
    assert "unknown field `scope`" in forged
    assert (stack.workspace(result.run_id) / "f").read_text() == "hi\n"
    first = scopes[0]
    assert (first.run_id, first.task_id, first.text) == (result.run_id, result.task_id, "Go.")
    assert (first.principal, first.address, first.metadata) == ("p", "desk", {"n": 1})

    stack.client.run("Again.", 60, options={"runtime_context": {"tenant": 7}})
    assert [scope.runtime_context for scope in scopes] == ["the agent's"] * 2 + [{"tenant": 7}] * 2
    assert len({scope.idempotency_key for scope in scopes}) == 4
    assert not any("tenant" in json.dumps(request.body) for request in stack.model.requests)
    with pytest.raises(UsageError, match="has ended"):
        first.exec("true")


def test_only_a_tool_with_a_scope_has_its_run_looked_up(headrace_stack, monkeypatch):
    def plain() -> str:
        return "plain"

    def scoped(scope: headrace.Scope) -> str:
        return "scoped"

    looked_up, at_call = [], Runs.at_call
    monkeypatch.setattr(Runs, "at_call", lambda runs, run, call: looked_up.append(call) or at_call(runs, run, call))
    stack = headrace_stack((), Agent(tools=[plain, scoped]), kinds=NO_SANDBOX)
    assert results_of(stack, call("plain"), call("scoped")) == ["plain", "scoped"]
    assert [call for call in looked_up if "." in call] == ["1.2"]


def test_options_and_pydantic_types(headrace_stack):
    meeting = threading.Barrier(2)

    class Part(pydantic.BaseModel):
        count: int

    class Order(pydantic.BaseModel):
        parts: list[Part]

    def first(order: Order) -> Part:
        return order.parts[0]

    @headrace.tool(timeout_secs=0.05)
    async def hang() -> None:
        await asyncio.Event().wait()

    @headrace.tool(reads_only=True)
    def look() -> str:
        meeting.wait(30)
        return "met"

    async def abandoned() -> None:
        raise asyncio.CancelledError

    stack = headrace_stack((), Agent(tools=[first, hang, look, abandoned]), kinds=NO_SANDBOX)
    orders = [call("first", order={"parts": [{"count": count}]}) for count in (2, "many")]
    told = results_of(stack, *orders, call("hang"), call("look"), call("look"), call("abandoned"))
    expected = ['{"count":2}', "not valid", "timed out after 0.05 s", "met", "met", "CancelledError"]
    for text, part in zip(told, expected, strict=True):
        assert part in text
    offered = {tool["function"]["name"]: tool["function"] for tool in stack.model.requests[0].body["tools"]}
    assert parse_output('{"order": {"parts": [{"count": 1}]}}', offered["first"]["parameters"])[1] is None


def test_a_tool_is_gated_always_or_by_its_predicate(headrace_stack):
    ran = []

    @headrace.tool(approval=lambda amount, scope: amount > scope.runtime_context)
    def pay(to: str, amount: int = 500) -> None:
        ran.append(amount)

    @headrace.tool(approval=True)
    def close() -> None:
        ran.append("closed")

    payments = call("pay", to="a", amount=5) + call("pay", to="b") + call("pay", to="c", amount="900")
    script = [payments + call("close"), "Done."]
    stack = headrace_stack(script, Agent(tools=[pay, close], runtime_context=100), kinds=NO_SANDBOX)
    waiting = stack.client.run("Go.", 60)
    large, closing = waiting.requests
    assert (large.arguments, closing.tool, ran) == ({"to": "b"}, "close", [5])
    stack.client.deny(waiting.run_id, closing.request_id)
    assert stack.client.wait(stack.client.approve(waiting.run_id, large.request_id), 60).state == "completed"
    assert ran == [5, 500]


def test_a_tool_suspends_with_a_question_or_a_request_for_approval(headrace_stack):
    def pick(count: int) -> headrace.Question:
        return headrace.Question("Which?", [f"size {n}" for n in range(count)])

    def confirm() -> headrace.ApprovalRequest:
        return headrace.ApprovalRequest("Ship it?")

    script = [call("pick", count=2) + call("confirm") + call("pick", count=26), "Done."]
    stack = headrace_stack(script, Agent(tools=[pick, confirm], human_input=False), kinds=NO_SANDBOX)
    asked = stack.client.run("Go.", 60)
    assert [(each.kind, each.prompt, each.options) for each in asked.requests] == [
        ("question", "Which?", ("size 0", "size 1"))
    ]
    asked = stack.client.wait(stack.client.answer(asked.run_id, "size 1"), 60)
    assert [(each.kind, each.prompt) for each in asked.requests] == [("approval", "Ship it?")]
    stack.client.wait(stack.client.deny(asked.run_id, text="Not today."), 60)
    answer, decision, too_many = stack.model.requests[-1].texts("tool")
    assert (answer, decision) == ("size 1", "Denied: Not today.")
    assert "cannot be asked" in too_many


def test_an_agents_own_memory_store_is_used(headrace_stack):
    class Notes(dict):
        async def remember(self, owner, text):
            self.setdefault(owner, []).append(text)

        async def recall(self, owner, query, limit):
            return self.get(owner, [])

    notes = Notes()
    script = [call("remember", text="Likes tea.") + call("remember"), "Done."]
    stack = headrace_stack(script, Agent(memory=notes), kinds=NO_SANDBOX)
    stack.client.run("Go.", 60, principal="p")
    assert notes == {"agent:person:p": ["Likes tea."]}
    assert "not valid" in stack.model.requests[-1].texts("tool")[1]
    stack.model.script = ["Hello."]
    stack.client.run("Hello.", 60, principal="p")
    assert "Likes tea." in json.dumps(stack.model.requests[-1].messages)
