from headrace import subjects
from headrace.messages.entries import CallModel, Failed, Reported, Retired, Returned, Submitted
from headrace.messages.history import Note, Step
from headrace.messages.wire import TaskOptions, Usage
from headrace.run.model import MAX_COMPACTIONS, OVERFLOW
from tests.support.journal import Journal, calls, ending, result


def texts(journal):
    return [item.reply.text if isinstance(item, Step) else item.text for item in journal.run.history]


def reports(written):
    return [(body.result.task_id, body.result.state) for body in written if isinstance(body, Reported)]


def test_a_steering_message_joins_the_turn_at_its_next_step_and_shares_its_result():
    journal = Journal(on_busy="steer")
    journal.submit("t1", "one")
    journal.reply("py", text="working")
    assert journal.submit("t2", "two") == []
    journal.tell(Returned("1.1", ""))
    joined, own = journal.reply(text="both", usage=Usage(5, 5))
    assert texts(journal) == ["one", "working", "two", "both"]
    assert (joined.result.task_id, joined.result.response, joined.result.usage) == ("t2", "both", Usage())
    assert own.result.usage.input_tokens == 5


def test_a_message_that_steers_during_the_last_reply_is_still_answered():
    journal = Journal(on_busy="steer")
    journal.submit("t1", "one")
    journal.submit("t2", "two")
    assert calls(journal.reply(text="too early")) == ["2"]
    assert reports(journal.reply(text="both")) == [("t2", "completed"), ("t1", "completed")]


def test_a_steering_message_that_the_turn_never_got_has_its_own_turn():
    journal = Journal(on_busy="steer")
    journal.submit("t1")
    journal.submit("t2")
    journal.submit("t3", output_schema={"type": "string"})
    assert reports(journal.cancel("t1")) == [("t1", "cancelled")]
    assert reports(journal.reply()) == [("t2", "completed")]
    assert reports(journal.reply()) == [("t3", "completed")]


def test_a_busy_run_can_refuse_and_a_task_can_choose_otherwise():
    journal = Journal(on_busy="refuse")
    journal.submit("t1")
    assert ending(journal.submit("t2")) == ("failed", "run_busy")
    assert journal.submit("t3", options=TaskOptions(on_busy="queue")) == []
    assert journal.run.state == "pending"


def test_clear_waits_its_turn_and_empties_only_what_the_model_sees():
    journal = Journal()
    journal.submit("t1", "one")
    assert journal.command("clear") == []
    assert len(reports(journal.reply(text="answer"))) == 2
    assert journal.run.result.response == "answer"
    journal.submit("t2", "two")
    assert texts(journal) == ["two"]


def test_history_can_be_switched_off():
    journal = Journal(history=False)
    journal.submit("t1", "one")
    journal.reply()
    journal.submit("t2", "two")
    assert texts(journal) == ["two"]


def test_retiring_cancels_everything_and_refuses_what_comes_later():
    journal = Journal()
    journal.submit("t1")
    journal.submit("t2")
    assert sorted(reports(journal.fact(Retired(), subjects.RETIRE_LANE))) == [("t1", "cancelled"), ("t2", "cancelled")]
    assert ending(journal.submit("t3")) == ("failed", "run_retired")
    assert journal.run.state == "retired"


def test_retry_goes_on_from_where_a_turn_failed_and_repeats_nothing():
    journal = Journal()
    journal.submit("t1", "one", metadata={"row": 1})
    journal.reply("py")
    journal.tell(Returned("1.1", "done once"))
    journal.tell(Failed("2", "model_unavailable", "Down."))
    assert calls(journal.command("retry")) == ["3"]
    assert result(journal.reply(text="answer")).metadata == {"row": 1}
    assert (texts(journal), journal.results()) == (["one", "", "answer"], ["done once"])
    for _ in range(2):
        assert ending(journal.command("retry")) == ("failed", "nothing_to_retry")
    assert journal.run.state == "completed"


def long_run(steps):
    journal = Journal()
    journal.submit("t1", "the task")
    for step in range(1, steps + 1):
        journal.reply("py")
        journal.tell(Returned(f"{step}.1", "x" * 1000))
    return journal


def overflow(journal):
    return journal.tell(Failed(journal.open_call, OVERFLOW, "Too long."))


def test_an_overflow_summarises_the_older_steps_and_keeps_the_task_and_the_latest():
    journal = long_run(8)
    (order,) = overflow(journal)
    assert order.summarise == 7
    (order,) = journal.reply(text="summary", usage=Usage(7, 0))
    assert (type(order), order.summarise) == (CallModel, 0)
    assert [type(item) for item in journal.run.history] == [Note, Submitted, Step, Step]
    assert result(journal.reply()).usage.input_tokens == 7


def test_compaction_that_never_helps_ends_the_turn_and_the_conversation_goes_on():
    journal = long_run(3)
    overflow(journal)
    overflow(journal)
    journal.reply(text="longer than all that it replaces " * 1000)
    assert ending(journal.reply(text=" ")) == ("failed", OVERFLOW)
    assert len(journal.run.history) == 4
    assert sum(isinstance(e.body, CallModel) and e.body.summarise > 0 for e in journal.entries) == MAX_COMPACTIONS
    journal.submit("t2")
    assert ending(journal.reply()) == ("completed", "finished")


def test_compact_on_request_summarises_everything():
    journal = long_run(2)
    journal.reply()
    assert journal.command("compact")[0].summarise == 4
    assert ending(journal.reply(text="summary")) == ("completed", "compacted")
    assert [type(item) for item in journal.run.history] == [Note]
