import dataclasses
import json
import random
import sys
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

import headrace
from headrace import Agent, Call, NextStep, Note, Step, ToolResult
from headrace.actors.host.edits import edits_between
from headrace.agent.folder import load_agent
from headrace.errors import SetupError
from headrace.messages.entries import Decided
from headrace.testing import call
from tests.support.hosting import NO_SANDBOX
from tests.support.waiting import bodies


def double(number: int) -> int:
    return number * 2


@pytest.fixture
def start(headrace_stack):
    return lambda script=(), **options: headrace_stack(script, Agent(**options), kinds=NO_SANDBOX)


def test_each_callback_runs_at_its_moment_and_has_its_effect(headrace_stack):
    seen = []

    async def second_setup(scope):
        seen.append((await scope.exec("cat ready")).output)

    def prepare_step(scope):
        seen.append(f"prepare {scope.steps}")
        return NextStep(temperature=0.25, tool_choice="double") if scope.steps == 0 else None

    async def on_complete(scope, answer):
        seen.append(f"complete {answer} {scope.continuations}")
        return None if answer == "Four." else "In words."

    agent = Agent(
        instructions="Count.",
        tools=[double],
        setup=[lambda scope: scope.exec("printf set > ready"), second_setup],
        system_prompt=lambda scope: f"The task is {len(scope.text)} long.",
        prepare_step=prepare_step,
        on_step_end=lambda scope, step: seen.append([result.text for result in step.results]),
        on_complete=on_complete,
    )
    stack = headrace_stack([call("double", number=2), "4", "Four."], agent)
    assert stack.client.run("Go.", 60).response == "Four."
    assert seen == ["set", "prepare 0", ["4"], "prepare 1", [], "complete 4 0", "prepare 2", [], "complete Four. 1"]
    requests = stack.model.requests
    assert [request.body.get("temperature") for request in requests] == [0.25, None, None]
    assert "The task is 3 long." in json.dumps(requests[0].messages)
    assert requests[-1].texts("user")[-1] == "In words."


def test_prepare_step_picks_the_model_for_one_step(start):
    stack = start(
        [call("double", number=1), "Done."],
        tools=[double],
        prepare_step=lambda scope: NextStep(model="nowhere") if scope.steps else NextStep(),
    )
    result = stack.client.run("Go.", 60)
    assert (result.state, len(stack.model.requests)) == ("failed", 1)
    assert "nowhere" in result.error


def test_repair_mends_a_name_and_arguments_or_lets_the_error_through(start):
    def repair(scope, made, error):
        number = json.loads(made.arguments)["number"]
        return None if number == "none" else Call("double", {"number": len(number) if "valid" in error else number})

    script = [call("Double", number=4) + call("double", number="abc") + call("double", number="none"), "Done."]
    stack = start(script, tools=[double], repair=repair)
    stack.client.run("Go.", 60)
    renamed, retyped, left = stack.model.requests[-1].texts("tool")
    assert (renamed, retyped) == ("8", "6")
    assert "not valid" in left


def test_stop_conditions_mix_functions_and_data(start):
    async def is_large(scope):
        return int(scope.history[-1].results[0].text) > 4

    condition = [lambda scope: False, {"all": [{"tool_result": "double"}, is_large]}]
    stack = start(lambda request: call("double", number=request.step), tools=[double], stop_when=condition)
    result = stack.client.run("Go.", 60)
    assert (result.state, result.reason, result.response) == ("completed", "stop_condition", "6")


def test_a_loop_replaces_the_model_and_keeps_gates_and_the_schema(start):
    @dataclass
    class Sum:
        total: int

    def loop(scope):
        if scope.steps == 0:
            return [Call("double", {"number": 1}), Call("double", {"number": 20})]
        return Sum(sum(int(result.text) for result in scope.history[1].results)) if scope.steps == 2 else {"total": "?"}

    gate = {"require": [{"tool": "double", "arguments": {"number": "20"}}]}
    stack = start(tools=[double], loop=loop, output=Sum, approval=gate)
    waiting = stack.client.run("Go.", 60)
    assert stack.client.wait(stack.client.approve(waiting.run_id), 60, output=Sum).output == Sum(42)
    assert stack.model.requests == []


def test_pipelines_fan_outs_and_routes_take_agents(start):
    upper = Agent(name="upper", loop=lambda scope: scope.text.upper())
    tagged = Agent(name="tagged", loop=lambda scope: f"{scope.text} {scope.runtime_context}")
    stack = start(
        [call("upper", task="ignored")],
        runtime_context="#1",
        choose=lambda scope: "by-model" if scope.text == "ask" else upper if scope.text == "up" else "line",
        route=[
            upper,
            Agent(name="line", pipeline=[tagged, Agent(name="both", parallel=[upper, tagged])]),
            Agent(name="by-model", route=[upper, tagged]),
        ],
    )
    assert [stack.client.run(text, 60).response for text in ("up", "ask")] == ["UP", "ASK"]
    assert stack.client.run("a", 60).output == {"upper": "A #1", "tagged": "a #1 #1"}
    assert len(stack.model.requests) == 1


def test_a_callback_that_raises_or_returns_nonsense_fails_the_turn_and_not_the_run(start):
    def without_results(scope):
        return NextStep(history=[scope.history[0], replace(scope.history[1], results=())])

    faults = {
        "ZeroDivisionError": lambda scope: 1 / 0,
        "SystemExit": lambda scope: sys.exit(),
        "Return a NextStep": lambda scope: {"temperature": 1},
        "temperature": lambda scope: NextStep(temperature=9),
        "`active_tools` names 'absent'": lambda scope: NextStep(active_tools=["absent"]),
        "model": lambda scope: NextStep(model=3),
        "one result for each": without_results,
        "not an empty one": lambda scope: NextStep(history=[]),
        "Message, Note and Step": lambda scope: NextStep(history=["text"]),
        "text": lambda scope: NextStep(history=[Note(5)]),
        "surrogate": lambda scope: NextStep(history=[Note("\ud800")]),
        "would lose them": lambda scope: NextStep(history=[replace(scope.history[0], text="Other.")]),
    }
    stack = start(
        lambda request: "Done." if request.step else call("double", number=1),
        tools=[double],
        prepare_step=lambda scope: faults[scope.text](scope) if scope.text in faults else None,
    )
    run = stack.client.run("Begin.", 60, context="Some.").run_id
    for text in faults:
        result = stack.client.run(text, 60, run_id=run)
        assert (result.state, result.reason) == ("failed", "callback_failed")
        assert "`prepare_step`" in result.error
        assert text in result.error
    assert stack.client.run("Go on.", 60, run_id=run).response == "Done."
    assert stack.model.requests[-1].texts("tool") == ["2"]


def test_a_rewrite_at_every_step_is_stored_as_its_changes(start):
    def page() -> str:
        return "x" * 2000

    def shorten(scope):
        *old, last = scope.history
        old = [replace(item, results=(ToolResult("(cut)"),)) if isinstance(item, Step) else item for item in old]
        return NextStep(history=[Note(f"Step {scope.steps}."), *old[1:], last] if old else None)

    def script(request):
        return call("page") if request.step < steps else "Done."

    stack = start(script, tools=[page], prepare_step=shorten)
    sizes = []
    for steps in (15, 30):
        run = stack.client.run("Go.", 60).run_id
        sizes.append(sum(entry.size_bytes for entry in stack.client.show(run).entries))
        assert stack.model.requests[-1].texts("tool") == ["(cut)"] * (steps - 1) + ["x" * 2000]
        assert stack.model.requests[-1].texts("user") == [f"Step {steps}."]
        assert max(sum(len(edit.items) for edit in each.edits) for each in bodies(stack.client, run, Decided)) == 2
    assert sizes[1] < 2.1 * sizes[0]


def test_edits_turn_any_history_into_any_other():
    chance = random.Random(1)
    for _ in range(2000):
        old, new = ([Note(chance.choice("abcd")) for _ in range(chance.randint(1, 8))] for _ in range(2))
        edited = list(old)
        for edit in sorted(edits_between(old, new), key=lambda edit: edit.start, reverse=True):
            edited[edit.start : edit.end] = edit.items
        assert edited == new


def test_a_callback_cannot_change_what_the_run_holds(headrace_stack):
    def spoil(scope, answer):
        scope.history[-1].reply.output.clear()

    agent = headrace.Agent(output={"type": "object"}, on_complete=spoil)
    assert headrace_stack(['{"total": 3}'], agent, kinds=NO_SANDBOX).client.run("Go.", 30).output == {"total": 3}


def test_a_types_own_check_and_a_list_default_count_like_any_other(headrace_stack):
    @dataclasses.dataclass
    class Amount:
        cents: int

        def __post_init__(self):
            assert self.cents > 0, "must be positive"

    def pay(amount: Amount, accounts: list[str] = ["main"]) -> str:  # noqa: B006
        return "paid"

    stack = headrace_stack([call("pay", amount={"cents": 0}), "Done."], headrace.Agent(tools=[pay]), kinds=NO_SANDBOX)
    assert stack.client.run("Go.", 30).state == "completed"
    assert "must be positive" in stack.model.requests[-1].texts("tool")[0]
    with pytest.raises(SetupError, match="matches the default of `accounts`"):
        load_agent(
            headrace.Agent(tools=[pay], approval={"require": [{"tool": "pay", "arguments": {"accounts": "main"}}]})
        )
