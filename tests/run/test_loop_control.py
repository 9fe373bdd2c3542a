import pytest

from headrace import subjects
from headrace.messages.behaviour import Generation
from headrace.messages.entries import CallBack, Failed, Moved, Returned, Wake, Woke
from headrace.messages.history import Edit, Note, ToolCall
from headrace.messages.wire import TaskOptions, Usage
from tests.support.journal import Journal, calls, ending, plan, result


def step(journal, tool="py", text="ok", **fields):
    journal.reply(tool, **fields)
    return journal.tell(Returned(journal.open_call, text))


def test_callbacks_run_in_their_order():
    names = ("setup", "system_prompt", "recall", "prepare_step", "on_step_end", "on_complete")
    journal = Journal(callbacks=names)
    written = journal.submit()
    while journal.run.turn:
        written += journal.decide() if isinstance(written[-1], CallBack) else journal.reply()
    assert tuple(body.callback for body in written if isinstance(body, CallBack)) == names


def test_prepare_step_changes_one_step_and_its_rewrite_lasts():
    journal = Journal(callbacks=("prepare_step",))
    journal.submit()
    (order,) = journal.decide(
        generation=Generation(active_tools=("read",)), model="big", edits=(Edit(0, 1, (Note("a"),)),)
    )
    assert (order.model, order.generation.active_tools) == ("big", ("read",))
    journal.reply("py")
    assert "The tools are: read." in journal.results()[0]
    (order,) = journal.decide()
    assert (order.model, order.generation, journal.run.history[0]) == (None, None, Note("a"))


def test_a_task_can_narrow_the_active_tools_and_never_widen_them():
    journal = Journal(active_tools=["read", "py"])
    journal.submit(options=TaskOptions(active_tools=("read", "bash")))
    assert calls(journal.reply("bash", "py", "read")) == ["1.3"]


def test_the_continuation_budget_survives_a_wait():
    journal = Journal(callbacks=("on_complete",), limits={"max_continuations": 1})
    journal.submit()
    journal.reply(text="draft")
    journal.decide(text="Try again.")
    journal.answer(result(journal.reply(("ask_human", {"question": "?"}))).requests[0], text="!")
    journal.reply(text="second draft")
    refused = result(journal.decide(text="Still no."))
    assert (refused.state, refused.reason, refused.response) == ("failed", "continuation_limit", "")


def test_a_callback_that_fails_ends_the_turn_and_one_that_was_moved_is_asked_again():
    journal = Journal(callbacks=("setup",))
    journal.submit()
    _, again = journal.fact(Moved("t1", plan(code="new", callbacks=("setup",))))
    assert (again.callback, journal.entries[-1].lane) == ("setup", "order.host.default.new")
    assert ending(journal.tell(Failed(again.call, "callback_failed", "Oops."))) == ("failed", "callback_failed")


def test_a_call_with_bad_arguments_is_repaired_once():
    journal = Journal(callbacks=("repair",))
    journal.submit()
    journal.reply(("py", {"n": "one"}))
    (repair,) = journal.tell(Returned("1.1", "Expected int.", True, invalid=True))
    assert (repair.callback, repair.text) == ("repair", "Expected int.")
    (order,) = journal.decide(tool_call=ToolCall("py", '{"n": "two"}'))
    assert order.arguments == {"n": "two"}
    assert calls(journal.tell(Returned(order.call, "Still wrong.", True, invalid=True))) == ["2"]
    assert journal.results() == ["Still wrong."]


def test_the_three_tool_failure_modes():
    def after_a_failure(mode, **fields):
        journal = Journal(tool_failure=mode)
        journal.submit()
        journal.reply("py")
        return journal, journal.tell(Returned("1.1", "It broke.", True, **fields))

    assert after_a_failure("return_to_model")[1][0].generation is None
    assert result(after_a_failure("fail")[1]).error == "The tool py failed: It broke."
    assert calls(after_a_failure("fail", exit_code=1)[1]) == ["2"]
    journal, (order,) = after_a_failure("return_to_user")
    assert order.generation.tool_choice == "none"
    told = result(journal.reply("py", text="Sorry, it broke."))
    assert (told.state, told.reason, told.response) == ("failed", "tool_failed", "Sorry, it broke.")


@pytest.mark.parametrize(
    ("condition", "steps", "reason"),
    [
        ({"steps": 2}, 2, "out_of_iterations"),
        ({"tool_result": "bash"}, 2, "stop_condition"),
        ({"any": [{"steps": 1}, {"tool_result": "bash"}]}, 1, "out_of_iterations"),
        ({"any": [{"steps": 2}, {"tool_result": "bash"}]}, 2, "stop_condition"),
        ({"all": [{"steps": 3}, {"tool_result": "bash"}]}, 3, "stop_condition"),
        ({"tool_result": "read"}, 50, "out_of_iterations"),
    ],
)
def test_stop_conditions(condition, steps, reason):
    journal = Journal(stop_when=condition)
    journal.submit()
    while journal.run.turn:
        step(journal, "bash" if journal.run.steps == 2 else "py")
    assert (journal.run.steps, journal.run.result.reason) == (steps, reason)
    assert journal.run.state == ("completed" if reason == "stop_condition" else "failed")


def test_a_custom_stop_condition_is_a_callback():
    journal = Journal(stop_when={"custom": "enough"}, callbacks=("stop",))
    journal.submit()
    assert step(journal)[0].text == "enough"
    journal.decide(yes=False)
    step(journal)
    assert ending(journal.decide(yes=True)) == ("completed", "stop_condition")


def test_an_answer_that_misfits_its_schema_is_retried_with_the_error():
    journal = Journal(output_schema={"type": "integer"})
    journal.submit()
    journal.reply(text="seven", output_error="It is not JSON.")
    assert "It is not JSON." in journal.run.history[-1].text
    assert result(journal.reply(text="7", output=7)).output == 7
    journal.submit("t2")
    while journal.run.turn:
        journal.reply(text="x", output_error="No.")
    assert (journal.run.result.reason, journal.run.result.output) == ("invalid_output", None)


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ({"max_steps": 2}, "out_of_iterations"),
        ({"max_tokens": 150}, "token_budget"),
        ({"max_cost_usd": 0.75}, "cost_budget"),
        ({"max_output_chars": 4}, "output_budget"),
    ],
)
@pytest.mark.parametrize("whole_run", [False, True])
def test_each_budget_ends_with_its_reason_and_the_run_can_go_on(limit, reason, whole_run):
    journal = Journal(limits={"run": limit} if whole_run else limit)
    journal.submit()
    assert calls(step(journal, usage=Usage(90, 10, 0, 0.5))) == ["2"]
    assert ending(step(journal, usage=Usage(90, 10, 0, 0.5))) == ("failed", f"run_{reason}" if whole_run else reason)
    if whole_run:
        assert ending(journal.submit("still over")) == ("failed", f"run_{reason}")
        journal.plan = plan()
    assert calls(journal.submit("t2")) == ["3"]


def test_a_cost_budget_is_not_kept_by_guessing():
    journal = Journal(limits={"max_cost_usd": 1})
    journal.submit()
    assert ending(step(journal, usage=Usage(1, 1, 0, None))) == ("failed", "cost_unknown")


def test_the_time_budget_stops_a_call_and_leaves_out_time_spent_waiting():
    journal = Journal(limits={"max_secs": 60})
    (first,) = (body for body in journal.submit() if isinstance(body, Wake))
    journal.now += 10
    (request,) = result(journal.reply(("ask_human", {"question": "?"}))).requests
    journal.now += 3600
    assert journal.fact(Woke(first.timer), subjects.CLOCK_LANE) == []
    (second,) = (body for body in journal.answer(request, text="!") if isinstance(body, Wake))
    assert second.at == journal.now + 50
    assert ending(journal.fact(Woke(second.timer), subjects.CLOCK_LANE)) == ("failed", "time_budget")


def test_a_run_goes_on_once_its_unknown_price_is_set():
    journal = Journal(limits={"run": {"max_cost_usd": 1}})
    journal.submit()
    assert ending(step(journal, usage=Usage(1, 1, 0, None))) == ("failed", "cost_unknown")
    journal.submit("t2")
    assert calls(step(journal, usage=Usage(1, 1, 0, 0.5))) == ["3"]


def test_a_stop_gives_the_result_that_succeeded_or_asks_for_the_answer_that_fits():
    journal = Journal(stop_when={"tool_result": "py"})
    journal.submit("t1")
    journal.reply("py", ("py", "[]"))
    assert result(journal.tell(Returned("1.1", "good"))).response == "good"
    journal.submit("t2", output_schema={"type": "integer"})
    assert step(journal)[0].generation.tool_choice == "none"
    assert result(journal.reply(text="7", output=7)).output == 7
