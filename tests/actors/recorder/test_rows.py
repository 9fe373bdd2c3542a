"""What the tables and views say of a journal."""

import re
from pathlib import Path

import pytest

from headrace import subjects
from headrace.actors.recorder.checks import check_rows
from headrace.messages.base import encode
from headrace.messages.entries import Failed, Origin, Rejected, Retired, Returned, Unknown, Woke
from headrace.messages.files import Files
from headrace.messages.verification import Binding, Check, Verification
from headrace.messages.wire import Result, Usage
from headrace.store.records import wire
from headrace.store.records.tables import TABLES, VIEWS
from tests.support.records import USAGE, new_journal, worked

pytestmark = pytest.mark.asyncio

PAGE = (Path(__file__).parents[3] / "docs" / "recorder.md").read_text()


async def test_a_run_is_current_at_every_stage(records, write):
    journal = new_journal("a", approval={"require": ["bash"], "approvers": ["ann"]})

    async def states():
        await write(journal.entries)
        select = "SELECT r.state, list(t.state ORDER BY task_id) FROM runs r JOIN turns t USING (run_id) GROUP BY 1"
        return await records.rows(select)

    journal.submit("t1", "Mend\n  it. " + "x" * 300, address="here", principal="bo", reply_to="Slack:C1/17.2")
    assert await states() == [("pending", ["pending"])]
    journal.reply(("bash", {"command": "make"}), usage=USAGE)
    journal.submit("t2", metadata={"n": 2})
    assert await states() == [("waiting", ["waiting", "pending"])]
    (request,) = journal.run.turn.waiting.requests
    journal.answer(request, approved=False, principal="someone else")
    assert await states() == [("waiting", ["waiting", "pending"])]
    assert await records.rows("SELECT outcome, principal FROM approvals") == [("open", None)]
    journal.answer(request, approved=True, principal="ann", text="Go.")
    assert await states() == [("running", ["running", "pending"])]
    journal.tell(Returned(journal.open_call, "No rule.", is_error=True, exit_code=2))
    journal.reply(text="It fails.", usage=USAGE)
    journal.tell(Failed(journal.open_call, "model_error", "It is down."))
    assert await states() == [("failed", ["completed", "failed"])]
    journal.fact(Retired(), subjects.RETIRE_LANE)
    assert await states() == [("retired", ["completed", "failed"])]

    (run,) = (await records.sql("FROM runs")).dicts()
    assert run["title"] == ("Mend it. " + "x" * 300)[:200]
    assert [run[key] for key in ("address", "principal", "reply_to", "bridge", "channel")] == [
        *("here", "bo", "slack:C1/17.2", "slack", "C1")
    ]
    assert [run[key] for key in ("turns", "steps", "tool_calls", "input_tokens", "cost_usd")] == [2, 3, 1, 200, 0.5]
    assert run["entries"] == len(journal.entries)
    assert run["created_at"] <= run["updated_at"]
    assert await records.rows("SELECT outcome, principal, answer, arguments FROM approvals") == [
        ("approved", "ann", "Go.", {"command": "make"})
    ]
    assert await records.rows("SELECT task_id, status, error FROM steps ORDER BY call_id") == [
        ("t1", "ok", None),
        ("t1", "ok", None),
        ("t2", "failed", "It is down."),
    ]
    assert await records.rows("SELECT tool, failures, last_error FROM failing_tools") == [("bash", 1, "No rule.")]
    assert await records.rows("SELECT task_id FROM turns WHERE metadata.n = 2") == [("t2",)]


async def test_every_way_that_a_call_or_a_request_ends_has_its_row(records, write):
    journal = new_journal("a", approval={"require": ["py"], "expire_secs": 1e9})
    journal.now = 4e9
    journal.submit()
    journal.reply("bash", "nonesuch", ("bash", "{oops"), "py", ("ask_human", {"question": "Which?"}))
    journal.tell(Unknown(journal.open_call))
    journal.fact(Woke(journal.run.turn.waiting.requests[0].request_id), subjects.CLOCK_LANE)
    journal.answer(journal.run.turn.waiting.requests[0], text="That.")
    journal.reply("py", usage=Usage(cost_usd=None))
    journal.cancel()
    refused = new_journal("b")
    refused.fact(Rejected("t9", "invalid_task", "No text.", "{}"), subjects.INBOX_LANE)
    await write([*journal.entries, *refused.entries])

    assert await records.rows("SELECT call_id, tool, status, arguments FROM tool_calls ORDER BY 1") == [
        ("1.1", "bash", "unknown", {}),
        ("1.2", "nonesuch", "invalid", {}),
        ("1.3", "bash", "invalid", "{oops"),
        ("1.4", "py", "not_run", {}),
        ("1.5", "ask_human", "ok", {"question": "Which?"}),
        ("2.1", "py", "not_run", {}),
    ]
    assert await records.rows("SELECT outcome FROM requests ORDER BY 1") == [
        ("answered",),
        ("expired",),
        ("withdrawn",),
    ]
    assert await records.rows("SELECT agent, state, reason, cost_usd FROM runs ORDER BY 2") == [
        ("agent", "cancelled", "cancelled", None),
        (None, "failed", "invalid_task", 0),
    ]
    assert await records.rows("SELECT calls, cost_usd, unpriced_calls FROM daily_cost") == [(2, 0, 1)]


async def test_a_fork_names_its_origin_and_repeats_none_of_its_cost(records, write):
    first, fork = worked("a"), new_journal("fork")
    fork.submit("f", "", command="fork", origin=Origin(first.run.id, 2, tuple(first.run.history), Files()))
    fork.submit("t2", "Another way.")
    fork.reply(text="Done.", usage=USAGE)
    await write([*first.entries, *fork.entries])
    select = "SELECT title, origin_run_id, origin_step, tool_calls, cost_usd FROM runs ORDER BY title"
    assert await records.rows(select) == [("Another way.", first.run.id, 2, 0, 0.25), ("Do a.", None, None, 1, 0.5)]


async def test_a_check_is_flaky_if_it_passed_and_failed_on_the_same_files(records):
    def checked(run, command, files, exit_code, failures):
        check = Check(
            lane="test",
            command=command,
            status="failed" if exit_code else "fresh",
            reason="exit_status" if exit_code else "passed",
            exit_code=exit_code,
            signatures=("s",) * failures,
            binding=Binding(files, "", "", f"the roots of {run}", "", "", ""),
        )
        result = Result(result_id="r", task_id="t", run_id=run * 20, agent="a", state="completed", reason="finished")
        return check_rows(result, Verification(status=check.status, checks=(check,)), 1e9)

    rows = [
        *checked("1", "on a retry", "f1", 0, 1),
        *checked("2", "across runs", "f1", 0, 0),
        *checked("3", "across runs", "f1", 1, 1),
        *checked("4", "mended", "f1", 1, 2),
        *checked("5", "mended", "f2", 0, 0),
    ]
    await records.catch_up()
    await records.file.perform(wire.Commit({}, [], [], {"checks": encode(rows)}))
    assert await records.rows("SELECT command, last_run_id FROM flaky_checks") == [
        ("across runs", "3" * 20),
        ("on a retry", "1" * 20),
    ]


async def test_the_manual_has_every_column_and_its_examples_run(records, write):
    await write(worked("a").entries)
    for row in TABLES:
        section = PAGE.partition(f"### `{row.table}`")[2].partition("\n#")[0]
        listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)))
        assert sorted([*listed, "run_id", "agent"]) == sorted((await records.sql(f"FROM {row.table}")).columns)
    for view in VIEWS:
        assert f"| `{view}` |" in PAGE
        await records.sql(f"FROM {view}")
    costliest, *others = [await records.rows(example) for example in re.findall("```sql\n(.*?)```", PAGE, re.DOTALL)]
    assert [row[1:] for row in costliest] == [("Do a.", 0.5)]
    assert len(others) == 5
