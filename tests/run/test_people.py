import pytest

from headrace import subjects
from headrace.messages.entries import Answered, CallTool, Moved, Requested, Retired, Returned, Started, Suspended, Woke
from headrace.messages.history import ToolCall
from headrace.run import people, workers
from tests.support.journal import Journal, calls, ending, plan, result

GATED = {"require": ["bash"]}


def waiting(*made, principal=None, **approval):
    journal = Journal(approval=GATED | approval)
    journal.submit(principal=principal)
    written = journal.reply(*made)
    assert ending(written) == ("waiting", "needs_input")
    return journal, result(written).requests


def ordered(journal):
    return [entry.body.arguments for entry in journal.entries if isinstance(entry.body, CallTool)]


def test_each_answer_reaches_its_own_request_and_a_second_click_changes_nothing():
    journal, (first, second) = waiting(("bash", {"n": 1}), ("bash", {"n": 2}))
    assert (first.tool, first.arguments, journal.run.state) == ("bash", {"n": 1}, "waiting")
    assert result(journal.answer(second, approved=False, text="Not that.")).requests == (first,)
    assert calls(journal.answer(first, approved=True)) == ["1.1"]
    assert "already decided" in people.refusal(journal.run, Answered(first.request_id, "", approved=True), 0)
    assert journal.answer(first, approved=True) == journal.answer(second, approved=True) == []
    journal.tell(Returned("1.1", "ran"))
    assert ordered(journal) == [{"n": 1}]
    assert journal.results() == ["ran", "This call needs approval, and was not run. Denied: Not that."]


def test_the_same_call_made_again_needs_a_new_approval():
    journal, (first,) = waiting("bash")
    journal.answer(first, approved=True)
    journal.tell(Returned("1.1", ""))
    (again,) = result(journal.reply("bash")).requests
    assert again.request_id != first.request_id
    assert journal.answer(first, approved=True) == []


@pytest.mark.parametrize(
    ("rule", "arguments", "gated"),
    [
        ("b*", {}, True),
        ("py", {}, False),
        ({"tool": "bash", "arguments": {"command": r"\bgit push\b"}}, {"command": "ls\ngit push -f"}, True),
        ({"tool": "bash", "arguments": {"command": r"\bgit push\b"}}, {"command": "git status"}, False),
        ({"tool": "*", "arguments": {"amount": r"^\d{4,}"}}, {"amount": 5000}, True),
        ({"tool": "*", "arguments": {"amount": r"^\d{4,}", "to": "."}}, {"amount": 5000}, False),
    ],
)
def test_rules_gate_by_name_and_by_arguments(rule, arguments, gated):
    journal = Journal(approval={"require": [rule]})
    journal.submit()
    journal.reply(("bash", arguments))
    assert (journal.run.state == "waiting", ordered(journal) == []) == (gated, gated)


@pytest.mark.parametrize("yes", [True, False])
def test_a_tools_own_predicate_decides(yes):
    journal = Journal()
    journal.submit()
    (asked,) = journal.reply(("picky", {"a": 1}))
    assert (asked.callback, asked.tool_call) == ("needs_approval", ToolCall("picky", '{"a":1}'))
    journal.decide(yes=yes)
    assert (journal.run.state == "waiting", ordered(journal) == []) == (yes, yes)


@pytest.mark.parametrize(
    ("policy", "who", "approved", "counts"),
    [
        ({}, None, True, True),
        ({}, "sender", True, True),
        ({"approvers": ["lead"]}, "lead", True, True),
        ({"approvers": ["lead"]}, "other", False, False),
        ({"approvers": ["lead"]}, None, True, False),
        ({"approvers": ["lead", "sender"]}, "sender", True, False),
        ({"approvers": ["lead", "sender"], "self_approval": True}, "sender", True, True),
        ({"self_approval": False}, "sender", True, False),
        ({"self_approval": False}, None, True, False),
        ({"self_approval": False}, "sender", False, True),
        ({}, "lead", None, False),
    ],
)
def test_who_may_decide(policy, who, approved, counts):
    journal, (request,) = waiting("bash", principal="sender", **policy)
    assert bool(journal.answer(request, approved=approved, principal=who, text="yes")) == counts


def test_an_approval_expires_on_a_timer_and_a_late_answer_does_not_count():
    journal, (request,) = waiting("bash", expire_secs=60)
    assert request.expires_at == journal.now + 60
    journal.now += 60
    assert journal.answer(request, approved=True) == []
    assert calls(journal.fact(Woke(request.request_id), subjects.CLOCK_LANE)) == ["2"]
    assert (ordered(journal), people.EXPIRED in journal.results()[0]) == ([], True)


def test_questions_and_suspending_tools_get_the_answer_as_their_result():
    journal, (colour, size) = waiting(
        ("ask_human", {"question": "Colour?", "options": ["red"]}),
        ("ask_human", {"question": "Size?"}),
        ("request_approval", {"action": "Order it."}),
        "py",
    )
    assert (colour.kind, colour.prompt, colour.options) == ("question", "Colour?", ("red",))
    assert journal.answer(size, approved=True) == []
    journal.answer(size, text="large")
    (order,) = result(journal.answer(colour, text="red")).requests
    journal.answer(order, approved=True, principal="lead")
    (custom,) = result(journal.tell(Suspended("1.4", "question", "Which date?"))).requests
    journal.answer(custom, text="Monday")
    assert journal.results() == ["red", "large", "Approved by lead.", "Monday"]


@pytest.mark.parametrize("how", ["cancel", "retire"])
def test_ending_a_turn_withdraws_its_requests(how):
    journal, (request,) = waiting("bash")
    written = journal.cancel() if how == "cancel" else journal.fact(Retired(), subjects.RETIRE_LANE)
    assert result(written).state == "cancelled"
    assert (journal.answer(request, approved=True), ordered(journal)) == ([], [])
    assert journal.results() == [workers.NOT_RUN]


def test_an_approval_given_for_old_code_never_runs_new_code():
    journal, (first, second, third) = waiting("py", "py", "py", require=["py"])
    journal.answer(second, approved=True)
    assert calls(journal.answer(first, approved=True)) == ["1.1"]
    closed, next_step = journal.fact(Moved("t1", plan(code="new", approval={"require": ["py"]})))
    assert (closed.call, next_step.call, journal.results()) == ("1.1", "2", [workers.MOVED] * 3)
    assert journal.answer(third, approved=True) == []
    (again,) = result(journal.reply("py")).requests
    journal.answer(again, approved=True)
    targets = [entry.lane.rpartition(".")[2] for entry in journal.entries if isinstance(entry.body, CallTool)]
    assert targets == ["code", "new"]


def test_a_repaired_call_is_gated_like_any_other():
    journal = Journal(approval=GATED, callbacks=("repair",))
    journal.submit()
    journal.reply("shell")
    (request,) = result(journal.decide(tool_call=ToolCall("bash", '{"command": "ls"}'))).requests
    assert (request.arguments, ordered(journal)) == ({"command": "ls"}, [])


def test_code_calls_other_tools_but_not_those_that_need_approval():
    journal = Journal(approval=GATED, active_tools=["run_python", "bash", "py", "ask_human"])
    journal.submit()
    journal.reply("run_python")
    journal.tell(Started("1.1", "n"))

    def request(key, tool):
        return journal.fact(Requested("1.1", key, tool, {}), subjects.request_lane("executor", "default"))

    assert calls(request("a", "py")) == ["1.1.1"]
    assert request("a", "py") == []
    assert journal.tell(Returned("1.1.1", "from py"))[0].result.text == "from py"
    assert "Call bash directly" in request("b", "bash")[0].result.text
    for tool in ("read", "ask_human", "run_python"):
        assert "cannot be called from code" in request(tool, tool)[0].result.text
    assert calls(journal.tell(Returned("1.1", "printed"))) == ["2"]


def test_a_retry_does_not_lift_the_bar_on_those_who_asked():
    journal = Journal(approval=GATED | {"self_approval": False}, on_busy="steer")
    journal.submit("t1", principal="first")
    journal.submit("t2", principal="second")
    journal.reply()
    journal.cancel()
    journal.submit("t3", "", command="retry", principal="third")
    assert result(journal.reply("bash")).requests[0].barred == ("first", "second", "third")
    assert journal.run.turn.earlier_steps == 1


@pytest.mark.parametrize("how", ["message", "answer", "retry"])
def test_a_second_person_takes_the_first_ones_memories_out_of_the_prompt_at_once(how):
    journal = Journal(callbacks=("recall",))
    journal.submit(principal="first")
    journal.decide(text="Private.")
    (request,) = result(journal.reply(("ask_human", {"question": "?"}))).requests
    assert journal.run.turn.notes == {"recall": "Private."}
    if how == "answer":
        journal.answer(request, text="!", principal="second")
    else:
        journal.submit(
            "t2", "" if how == "retry" else "text", principal="second", command="retry" * (how == "retry") or None
        )
    assert journal.run.shared_at
    assert journal.run.turn.notes == {}
