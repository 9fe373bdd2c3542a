import pytest

from headrace import ids, subjects
from headrace.messages.entries import CancelRequested, ChildReported, Moved, Submitted, Woke
from headrace.messages.wire import Request, Result, Usage
from tests.support.journal import RUN, Journal, calls, ending, plan, result

TASK = {"task": "Look it up."}


def parent(**settings):
    return Journal(children=[plan("a", limits={"max_tokens": 300}), plan("b")], **settings)


def child_says(journal, told, state="completed", facts=9, **fields):
    said = Result(result_id="r", task_id="t", run_id=told.run, state=state, reason=state, **fields)
    return journal.fact(ChildReported(told.fact.parent.call, said, facts), subjects.CHILDREN_LANE)


def test_children_run_side_by_side_on_a_share_of_the_budget_and_count_towards_it():
    journal = parent(limits={"max_tokens": 1100}, approval={"require": ["bash"]})
    journal.submit()
    first, second = journal.reply(("a", TASK), ("b", TASK), usage=Usage(100, 0))
    assert isinstance(first.fact, Submitted)
    assert ids.same_family(RUN, first.run)
    assert [told.fact.plan.behaviour.limits.max_tokens for told in (first, second)] == [300, 500]
    assert first.fact.plan.behaviour.approval.require == ("bash",)
    assert child_says(journal, second, output={"n": 1}, usage=Usage(600, 0)) == []
    spent = result(child_says(journal, first, "failed", error="No.", usage=Usage(400, 0)))
    assert (spent.reason, spent.usage.input_tokens) == ("token_budget", 1100)
    assert journal.results() == ["a failed (failed). No.", '{"n":1}']


def test_a_childs_question_reaches_the_parents_person_and_the_answer_goes_back():
    journal = parent()
    journal.submit()
    first, second = journal.reply(("a", TASK), ("b", TASK))
    request = Request("q1", "question", "Which?")
    assert child_says(journal, first, "waiting", 3, requests=(request,)) == []
    assert result(child_says(journal, second)).requests == (request,)
    (told,) = journal.answer(request, text="That one.")
    assert (told.run, told.fact.text, journal.run.state) == (first.run, "That one.", "running")
    assert child_says(journal, first, "waiting", 3, requests=(request,)) == []
    assert calls(child_says(journal, first)) == ["2"]


def test_cancel_reaches_the_child_and_waits_for_what_it_spent():
    journal = parent()
    journal.submit()
    (started,) = journal.reply(("a", TASK))
    (told,) = journal.cancel()
    assert (told.run, told.fact) == (started.run, CancelRequested(started.fact.task_id))
    ended = result(child_says(journal, started, "cancelled", usage=Usage(5, 0)))
    assert (ended.state, ended.usage.input_tokens) == ("cancelled", 5)


def test_a_pipeline_hands_each_answer_on():
    journal = parent(pipeline=["a", "b"], output_schema={"type": "integer"})
    (first,) = journal.submit(text="start")
    (second,) = child_says(journal, first, response="middle")
    assert [(told.fact.text, told.fact.output_schema) for told in (first, second)] == [
        ("start", None),
        ("middle", {"type": "integer"}),
    ]
    assert result(child_says(journal, second, response="7", output=7)).output == 7


def test_a_fan_out_gathers_by_name_and_one_failure_cancels_the_rest():
    journal = parent(parallel=["a", "b"])
    first, second = journal.submit("t1")
    child_says(journal, second, output=[1])
    assert result(child_says(journal, first, response="text")).output == {"a": "text", "b": [1]}
    first, second = journal.submit("t2")
    assert isinstance(child_says(journal, second, "failed")[0].fact, CancelRequested)
    assert ending(child_says(journal, first, "cancelled")) == ("failed", "child_failed")


def test_a_route_is_chosen_by_the_model_or_by_a_callback():
    journal = parent(route=["a", "b"])
    (order,) = journal.submit("t1", "the task itself")
    assert (order.generation.active_tools, order.generation.tool_choice) == (("a", "b"), "required")
    (told,) = journal.reply(("b", TASK))
    assert (told.fact.plan.agent, told.fact.text) == ("b", "the task itself")

    journal = parent(route=["a", "b"], callbacks=("choose",))
    journal.submit()
    assert ending(journal.decide(text="c")) == ("failed", "no_route")


@pytest.mark.parametrize("approved", [True, False])
def test_a_gate_holds_for_the_stage_of_a_workflow(approved):
    journal = parent(route=["a", "b"], approval={"require": ["b"]})
    journal.submit(text="the task")
    (request,) = result(journal.reply(("b", TASK))).requests
    assert (request.tool, request.arguments) == ("b", {"task": "the task"})
    (written,) = journal.answer(request, approved=approved)
    assert written.fact.plan.agent == "b" if approved else written.result.reason == "denied"


def test_only_the_top_of_a_family_keeps_a_requests_time():
    top = parent(approval={"require": ["bash"], "expire_secs": 60})
    top.submit()
    (started,) = top.reply(("a", TASK))
    child = Journal(started.run)
    child.fact(started.fact, subjects.INBOX_LANE)
    told, _ = child.reply("bash", "bash")
    *timers, waiting = top.fact(told.fact, subjects.CHILDREN_LANE)
    first, second = waiting.result.requests
    assert [timer.timer for timer in timers] == [first.request_id, second.request_id]

    (answer,) = top.answer(first, approved=True)
    (expiry,) = top.fact(Woke(second.request_id), subjects.CLOCK_LANE)
    child.now += 3600
    assert child.fact(expiry.fact)
    assert calls(child.fact(answer.fact)) == ["1.1"]


def test_a_child_is_never_looser_than_its_parent_or_its_own_settings():
    strict = plan("a", approval={"approvers": ["lead"]}, limits={"daily_cost_usd": 1})
    journal = Journal(children=[strict], approval={"self_approval": True}, limits={"daily_cost_usd": 5})
    journal.submit()
    given = journal.reply(("a", TASK))[0].fact.plan
    assert (given.behaviour.approval.allows_self, given.daily_caps) == (False, {"agent": 5, "a": 1})


def test_no_child_starts_on_a_budget_that_is_spent():
    journal = parent(limits={"max_tokens": 10})
    journal.submit()
    (reported,) = journal.reply(("a", TASK), ("b", TASK), usage=Usage(10, 0))
    assert reported.result.reason == "token_budget"


def test_a_move_cancels_a_child_that_the_new_revision_lacks():
    journal = parent()
    journal.submit()
    journal.reply(("a", TASK))
    (told,) = journal.fact(Moved("t1", plan(code="new")))
    assert isinstance(told.fact, CancelRequested)


def test_a_fan_out_is_not_passed_off_as_fitting_a_schema():
    assert ending(parent(parallel=["a"]).submit(output_schema={"type": "string"})) == ("failed", "invalid_output")
