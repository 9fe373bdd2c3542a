from msgspec import structs

from headrace.messages.entries import CallTool, Returned, Started, Unknown
from headrace.messages.files import Files, Saved
from headrace.messages.revision import Workspace
from headrace.run.files import OVERTAKEN, UNDONE
from tests.support.journal import Journal


def files(copy, serial, space="FILES_default"):
    return Files(f"{copy}{serial}".rjust(64, "0"), space, copy, serial)


def after(*outcomes, workspace=None):
    """The files in the order that follows calls with these outcomes, and what the model then reads."""
    journal = Journal()
    journal.plan = structs.replace(journal.plan, workspace=workspace or Workspace())
    journal.submit()

    def order(written):
        while (last := [each for each in written if isinstance(each, CallTool)][-1]).tool != "bash":
            written = journal.tell(Returned(last.call, "", True))
        return last

    for saved in outcomes:
        call = order(journal.reply("bash")).call
        journal.tell(Started(call, "nonce"))
        journal.tell(Returned(call, "", saved=saved) if saved else Unknown(call))
    return order(journal.reply("bash")).workspace.files, "".join(journal.results())


def test_an_older_snapshot_that_arrives_late_does_not_replace_a_newer():
    assert after(Saved(files("a", 3), Files()), Saved(files("a", 2)))[0] == files("a", 3)


def test_a_copy_that_was_made_from_outdated_files_is_not_taken_and_the_model_is_told():
    now, told = after(Saved(files("a", 1), Files()), Saved(files("a", 2)), Saved(files("b", 5), files("a", 1)))
    assert (now, OVERTAKEN in told) == (files("a", 2), True)


def test_a_snapshot_is_looked_for_only_in_the_bucket_of_the_pool_that_made_it():
    assert after(Saved(files("a", 1, "BODIES"), Files()))[0].space == "FILES_default"


def test_an_unknown_outcome_sends_the_files_back_unless_the_run_works_in_place():
    now, told = after(None)
    assert (now.resets, UNDONE in told) == (1, True)
    now, told = after(None, workspace=Workspace(in_place="/project"))
    assert (now, UNDONE in told) == (Files(), False)
