"""The run logic, as transcripts: facts go in, and what is owed comes out."""

import pytest

from headrace import subjects
from headrace.errors import DamagedError
from headrace.messages.entries import (
    CallModel,
    CallTool,
    Closed,
    Failed,
    Faulted,
    Replied,
    Returned,
    Started,
    Unknown,
)
from headrace.messages.wire import Usage
from headrace.run import workers
from headrace.run.calls import MAX_PARALLEL_CALLS
from headrace.run.fold import apply
from headrace.run.state import Run
from tests.support.journal import RUN, Journal, calls, ending


def test_a_turn_goes_from_model_to_tool_to_answer():
    journal = Journal()
    assert journal.submit() == [CallModel("1", 0, 0, True)]
    assert journal.run.state == "pending"
    (order,) = journal.reply(("py", '{"a": 1}'), usage=Usage(10, 1, 0, 0.5))
    assert order == CallTool("1.1", 0, 0, tool="py", arguments={"a": 1})
    assert journal.run.state == "running"
    assert journal.tell(Started("1.1", "n")) == []
    assert journal.tell(Returned("1.1", "ok")) == [CallModel("2", 0, 3, True)]
    (reported,) = journal.reply(text="Done.", usage=Usage(20, 2, 0, 0.25))
    assert (reported.result.response, reported.result.usage) == ("Done.", Usage(30, 3, 0, 0.75))
    assert journal.run.state == "completed"


def test_one_unknown_price_makes_the_cost_unknown():
    journal = Journal()
    journal.submit()
    journal.reply("missing", usage=Usage(1, 1, 0, None))
    assert journal.reply(usage=Usage(1, 1, 0, 0.1))[0].result.usage.cost_usd is None


def test_reads_run_together_and_every_other_call_alone():
    journal = Journal()
    journal.submit()
    journal.run.home = "home"
    assert calls(journal.reply("read", "read", "bash", "bash", "read")) == ["1.1", "1.2"]
    assert journal.tell(Returned("1.2", "second")) == []
    assert calls(journal.tell(Returned("1.1", "first"))) == ["1.3"]
    assert calls(journal.tell(Returned("1.3", "third"))) == ["1.4"]
    assert calls(journal.tell(Returned("1.4", "fourth"))) == ["1.5"]
    journal.tell(Returned("1.5", "fifth"))
    assert journal.results() == ["first", "second", "third", "fourth", "fifth"]


def test_parallel_calls_are_bounded_and_reuse_lanes():
    journal = Journal()
    journal.submit()
    journal.run.home = "home"
    assert len(journal.reply(*["read"] * 40)) == MAX_PARALLEL_CALLS
    (order,) = journal.tell(Returned("1.3", ""))
    assert (order.call, order.lane) == (f"1.{MAX_PARALLEL_CALLS + 1}", 2)


def test_reads_wait_for_the_first_to_find_the_run_a_home():
    journal = Journal()
    journal.submit()
    assert calls(journal.reply("read", "read", "read")) == ["1.1"]
    assert calls(journal.tell(Returned("1.1", "", home="a"))) == ["1.2", "1.3"]


def test_each_order_names_the_executor_that_last_served_the_run():
    journal = Journal()
    journal.submit()
    journal.reply("bash", "bash", "bash")
    journal.tell(Started("1.1", "n", home="a"))
    journal.tell(Unknown("1.1"))
    journal.tell(Returned("1.2", "", home="b"))
    orders = [entry for entry in journal.entries if isinstance(entry.body, CallTool)]
    named = [(entry.lane.removeprefix("order.executor.default."), entry.body.workspace.home) for entry in orders]
    assert named == [("any", None), ("home", "a"), ("home", "b")]


def test_a_role_cannot_end_the_call_of_another():
    journal = Journal()
    journal.submit()
    journal.add("fact.executor.default.0", Replied("1", "m", "forged"))
    assert (journal.settle(), journal.run.state) == ([], "pending")


def test_a_task_that_the_run_knows_is_ignored():
    journal = Journal()
    journal.submit()
    journal.reply()
    assert journal.submit() == []


def test_a_message_during_a_turn_waits_for_its_own_turn():
    journal = Journal()
    journal.submit("t1")
    assert journal.submit("t2") == []
    reported, order = journal.reply(text="first")
    assert (reported.result.task_id, order.call) == ("t1", "2")


def test_cancel_gives_every_call_a_result_and_orders_no_more():
    journal = Journal()
    journal.submit()
    journal.reply("bash", "bash")
    journal.tell(Started("1.1", "n"))
    closed, *rest = journal.cancel()
    assert (closed, ending(rest)) == (Closed("1.1"), ("cancelled", "cancelled"))
    assert journal.results() == [workers.INTERRUPTED, workers.NOT_RUN]


def test_a_queued_task_can_be_cancelled_alone():
    journal = Journal()
    journal.submit("t1")
    journal.submit("t2")
    assert ending(journal.cancel("t2")) == ("cancelled", "cancelled")
    assert ending(journal.reply()) == ("completed", "finished")


def test_a_late_cancel_leaves_the_next_turn_alone():
    journal = Journal()
    journal.submit("t1")
    journal.reply()
    journal.submit("t2")
    assert journal.cancel("t1") == []


def test_a_failed_call_closes_its_neighbours_and_fails_the_turn():
    journal = Journal()
    journal.submit()
    journal.run.home = "home"
    journal.reply("read", "read")
    closed, *rest = journal.tell(Failed("1.2", "broken", "It broke."))
    assert (closed, ending(rest)) == (Closed("1.1"), ("failed", "broken"))


def test_a_worker_that_gives_up_fails_the_turn():
    journal = Journal()
    journal.submit()
    journal.add(subjects.fault_lane("model", "default"), Faulted(2, "Unreadable."))
    assert ending(journal.settle()) == ("failed", "internal_error")


def test_a_model_that_repeats_a_call_for_ever_is_stopped_and_the_run_goes_on():
    journal = Journal(limits={"max_steps": 3})
    journal.submit()
    for step in (1, 2, 3):
        journal.reply("py")
        written = journal.tell(Returned(f"{step}.1", "again"))
    assert ending(written) == ("failed", "out_of_iterations")
    assert calls(journal.submit("t2")) == ["4"]


@pytest.mark.parametrize(
    ("call", "finish", "told"),
    [
        (("py", '{"a": oops}'), "stop", "one JSON object"),
        (("py", "[]"), "stop", "one JSON object"),
        (("py", "null"), "stop", "one JSON object"),
        (("py", '{"a":' * 100_000), "stop", "not run"),
        (("py", '{"a":' * 100 + "1" + "}" * 100), "stop", "nested more than 64"),
        (("nope", "{}"), "stop", "The tools are: bash, read, py"),
        (("py", '{"content": "half a sen'), "stop", "cut off"),
        (("py", '{"content": "half a sen'), "length", "cut off"),
        (("py", ""), "length", "cut off"),
    ],
    ids=range(9),
)
def test_a_bad_call_is_never_ordered_and_the_model_is_told_why(call, finish, told):
    journal = Journal()
    journal.submit()
    assert calls(journal.reply(call, finish=finish)) == ["2"]
    assert told in journal.results()[0]
    journal.reply(call, finish=finish)
    assert ending(journal.reply(call, finish=finish)) == ("failed", "invalid_tool_calls")


@pytest.mark.parametrize(("finish", "reason"), [("length", "max_tokens_reached"), ("filtered", "content_filtered")])
def test_an_answer_that_was_cut_is_not_called_complete(finish, reason):
    journal = Journal()
    journal.submit()
    (reported,) = journal.reply(text="Half", finish=finish)
    assert (reported.result.state, reported.result.reason, reported.result.response) == ("failed", reason, "Half")


@pytest.mark.parametrize("missing", range(7))
def test_a_gap_anywhere_stops_the_replay(missing):
    journal = Journal()
    journal.submit()
    for step in (1, 2):
        journal.reply("py")
        journal.tell(Started(f"{step}.1", "n"))
        journal.tell(Returned(f"{step}.1", "ok"))
    run = Run(RUN)
    with pytest.raises(DamagedError, match="gap"):
        for entry in journal.entries[:missing] + journal.entries[missing + 1 :]:
            apply(run, entry)
