"""When the run logic opens a turn's proof, and what it makes of evidence that is cut short."""

from headrace.messages.base import encode
from headrace.messages.entries import Closed, Returned
from headrace.messages.verification import (
    DELIVER,
    OPEN,
    Check,
    Delivery,
    Lanes,
    Opening,
    Verification,
    VerificationPolicy,
)
from headrace.run.proof import Proof
from tests.support.journal import Journal, calls, ending, result

OPENING = encode(Opening(Lanes(("make",)), "manifest")).decode()


def with_files(**verification):
    journal = Journal(verification=verification)
    journal.run.home = "home"
    journal.submit()
    return journal


def test_a_turn_that_leaves_the_sandbox_alone_orders_nothing_for_it():
    journal = with_files(after_edit="on")
    assert calls(journal.reply("py")) == ["1.1"]
    journal.tell(Returned("1.1", "ok"))
    assert result(journal.reply()).verification is None


def test_a_workspace_that_starts_empty_is_not_looked_at():
    journal = Journal(verification={})
    journal.submit()
    assert [(order.tool, order.checking) for order in journal.reply("bash")] == [("bash", None)]


def test_calls_side_by_side_wait_for_one_opening():
    journal = with_files()
    (opening,) = journal.reply("read", "read")
    assert opening.tool == OPEN
    assert calls(journal.tell(Returned(opening.call, OPENING))) == ["1.1", "1.2"]


def test_a_retry_keeps_the_lanes_of_the_turn_that_it_continues():
    journal = with_files()
    journal.tell(Returned(journal.reply("bash")[0].call, OPENING))
    journal.cancel()
    journal.command("retry")
    (order,) = journal.reply("bash")
    assert (order.tool, order.checking.lanes.test) == ("bash", ("make",))


def test_a_cancel_stops_a_required_check():
    journal = with_files(require=True)
    (delivery,) = journal.tell(Returned(journal.reply()[0].call, OPENING))
    assert delivery.tool == DELIVER
    (check,) = journal.tell(Returned(delivery.call, encode(Delivery()).decode()))
    assert check.arguments == {"command": "make"}
    written = journal.cancel()
    assert (written[0], ending(written)) == (Closed(check.call), ("cancelled", "cancelled"))
    assert [each.reason for each in result(written).verification.checks] == ["cancelled"]


def test_a_stage_that_may_write_to_shared_files_outdates_those_before_it():
    def after(files, **sharing):
        proof, check = Proof(VerificationPolicy()), Check(lane="test", command="make", status="fresh", reason="passed")
        proof.add_stage("first", Verification(status="fresh", checks=(check,), files="one"), shares=True, writes=True)
        proof.add_stage("second", files and Verification(status="fresh", files=files), **sharing)
        return proof.verification().status

    assert [after(files, shares=True, writes=True) for files in ("one", "two", None)] == ["fresh", "stale", "stale"]
    assert after(None, shares=True, writes=False) == after("two", shares=False, writes=True) == "fresh"
