import json

import pytest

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
