"""A hook's command, on hosts with and without namespaces."""

import msgspec

from headrace.sandbox_agents.wire import Exit, Script
from tests.support.waiting import is_gone, wait_for


def run(box, command, timeout_secs=60):
    done = box(Script(command, b"x" * 1_000_000, {"WORD": "$(no)"}, timeout_secs, 10))
    return msgspec.json.decode(done.text, type=Exit)


def test_its_status_and_outputs_come_back_whether_or_not_it_reads_or_leaves_a_job(both_box):
    assert run(both_box, 'wc -c; echo "$WORD and more" >&2; exit 2') == Exit(2, b"1000000\n", b"$(no) and ")
    assert run(both_box, "sleep 600 & exit 3") == Exit(3)


def test_at_its_timeout_it_is_stopped_with_what_it_started(refused_box):
    assert run(refused_box, "(trap '' TERM; exec setsid sleep 600) & echo $! > pid; wait", 1) == Exit()
    assert wait_for(lambda: is_gone(int((refused_box.workspace / "pid").read_text())))
