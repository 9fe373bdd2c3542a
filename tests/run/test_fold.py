"""The run logic, as transcripts: facts go in, and what is owed comes out."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import subjects
from headrace.errors import DamagedError
from headrace.messages.config import Limits
from headrace.messages.entries import (
    CallModel,
    CallTool,
    CancelRequested,
    Closed,
    Entry,
    Failed,
    Faulted,
    Replied,
    Reported,
    Returned,
    Started,
    Submitted,
    ToolCall,
    Unknown,
)
from headrace.messages.revision import Plan, Route
from headrace.messages.wire import Usage
from headrace.run import tools
from headrace.run.calls import MAX_PARALLEL_CALLS
from headrace.run.fold import apply
from headrace.run.state import Run, Step

RUN = "0" * 20
ROUTES = {"bash": Route("executor"), "read": Route("executor", True, True), "py": Route("host")}


class Journal:
    def __init__(self, max_steps=50):
        self.plan = Plan("agent", "rev", ROUTES, code="code", limits=Limits(max_steps))
        self.run = Run(RUN)
        self.entries = []

    def add(self, lane, body, facts=0):
        self.entries.append(Entry(RUN, lane, len(self.entries) + 1, body, self.run.tails.get(lane, 0), facts))
        apply(self.run, self.entries[-1])

    def write_one(self):
        owed = next(iter(self.run.owed.values()))
        self.add(owed.lane, owed.body, owed.facts)
        return owed.body

    def settle(self):
        written = []
        while self.run.owed:
            written.append(self.write_one())
        return written

    def submit(self, task_id="t1"):
        self.add(subjects.INBOX_LANE, Submitted(task_id, "text", self.plan))
        return self.settle()

    def cancel(self, task_id="t1"):
        self.add(subjects.CONTROL_LANE, CancelRequested(task_id))
        return self.settle()

    def tell(self, fact):
        self.add(self.run.calls[fact.call].lane, fact)
        return self.settle()

    def reply(self, *calls, **fields):
        made = tuple(ToolCall(*call) if isinstance(call, tuple) else ToolCall(call, "{}") for call in calls)
        return self.tell(Replied(str(self.run.steps), "m", tool_calls=made, **fields))

    def results(self):
        return [result.text for item in self.run.history if isinstance(item, Step) for result in item.results]


def calls(written):
    return [body.call for body in written]


def ending(written):
    (reported,) = (body for body in written if isinstance(body, Reported))
    return reported.result.state, reported.result.reason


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
    assert len(journal.reply(*["read"] * 40)) == MAX_PARALLEL_CALLS
    (order,) = journal.tell(Returned("1.3", ""))
    assert (order.call, order.lane) == (f"1.{MAX_PARALLEL_CALLS + 1}", 2)


def test_a_run_stays_with_the_executor_that_first_claimed_it():
    journal = Journal()
    journal.submit()
    journal.reply("bash", "bash")
    journal.tell(Started("1.1", "n", home="a"))
    journal.tell(Unknown("1.1"))
    orders = [entry.lane for entry in journal.entries if isinstance(entry.body, CallTool)]
    assert orders == ["order.executor.default.any", "order.executor.default.a"]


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
    assert journal.results() == [tools.INTERRUPTED, tools.NOT_RUN]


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
    journal.reply("read", "read")
    closed, *rest = journal.tell(Failed("1.2", "broken", "It broke."))
    assert (closed, ending(rest)) == (Closed("1.1"), ("failed", "broken"))


def test_a_worker_that_gives_up_fails_the_turn():
    journal = Journal()
    journal.submit()
    journal.add(subjects.fault_lane("model", "default"), Faulted(2, "Unreadable."))
    assert ending(journal.settle()) == ("failed", "internal_error")


def test_a_model_that_repeats_a_call_for_ever_is_stopped_and_the_run_goes_on():
    journal = Journal(max_steps=3)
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


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.randoms(use_true_random=True))
def test_any_order_of_events_gives_each_task_and_call_one_result(random):
    journal = Journal(max_steps=4)
    run, tasks = journal.run, []
    while len(tasks) < 4 or run.turn or run.owed:
        event = random.choice(["submit", "cancel", *["write"] * 5, *["work"] * 8])
        if event == "submit" and len(tasks) < 4:
            tasks.append(f"t{len(tasks)}")
            journal.add(subjects.INBOX_LANE, Submitted(tasks[-1], "text", journal.plan))
        elif event == "cancel" and tasks:
            journal.add(subjects.CONTROL_LANE, CancelRequested(random.choice(tasks)))
        elif event == "write" and run.owed:
            journal.write_one()
        elif event == "work" and run.calls:
            call = random.choice(list(run.calls))
            made = tuple(ToolCall(random.choice([*ROUTES, "nope"]), json.dumps({})) for _ in range(random.randrange(4)))
            facts = [Returned(call, "ok")] * 4 + [Started(call, "n"), Unknown(call), Failed(call, "x", "y")]
            journal.add(run.calls[call].lane, random.choice(facts) if "." in call else Replied(call, "m", "", made))

    stored = [entry.body for entry in journal.entries]
    assert sorted(body.result.task_id for body in stored if isinstance(body, Reported)) == tasks
    ordered = [body.call for body in stored if isinstance(body, CallModel | CallTool)]
    assert len(ordered) == len(set(ordered))
    assert all(len(item.results) == len(item.reply.tool_calls) for item in run.history if isinstance(item, Step))

    replayed = Run(RUN)
    for entry in journal.entries:
        apply(apply(replayed, entry), entry)
    assert (replayed.history, replayed.result, replayed.owed) == (run.history, run.result, {})
