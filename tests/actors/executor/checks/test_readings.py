"""What is made of the output of test runners."""

import pytest

from headrace.actors.executor.checks import readings
from headrace.actors.executor.checks.spelling import recognise
from headrace.sandbox_agents.output import Capture

NO_CRATE = "running 0 tests\n\ntest result: ok. 0 passed; 0 failed; 2 ignored; 0 measured; 0 filtered out\n"


def nothing(output, command="make test", more=""):
    return readings.tested_nothing(recognise(command + more, [command], "/work"), output)


@pytest.mark.parametrize(
    ("none", "some"),
    [
        ("==== 2 skipped, 1 warning in 0.02s ====", "==== 1 passed, 2 skipped in 0.02s ===="),
        ("\x1b[33m3 deselected\x1b[0m in 0.1s", "\x1b[32m10 passed\x1b[0m, 3 deselected in 0.1s"),
        ("4 tests collected in 0.01s", "4 passed in 0.01s"),
        ("ss     [100%]", "s.s    [ 50%]"),
        ("Ran 0 tests in 0.000s\n\nOK", "Ran 1 test in 0.000s\n\nOK"),
        ("Ran 2 tests in 0.1s\n\nOK (skipped=2)", "Ran 3 tests in 0.1s\n\nOK (skipped=2)"),
        (NO_CRATE, "test result: ok. 20 passed; 0 failed"),
        ("?   \tx/a\t[no test files]\nok  \tx/b\t0.1s [no tests to run]", "ok  \tx/c\t(cached)"),
        ("ok 1 - add # SKIP\n# pass 0\n# fail 0", "# pass 2"),
        ("  0 passing (1ms)\n  1 pending", "  3 passing (1ms)"),
        ("No tests found, exiting with code 0", "Tests:       1 skipped, 1 passed, 2 total"),
    ],
)
def test_a_check_tested_nothing_only_if_no_part_of_it_passed_a_test(none, some):
    assert [nothing(output) for output in (none, some, f"{some}\n{none}")] == [True, False, False]


def test_what_cannot_be_seen_or_understood_is_left_to_the_exit_status():
    capture = Capture(400)
    capture.add(f"{NO_CRATE * 9}test result: ok. 1 passed\n{NO_CRATE * 9}".encode())
    assert not any(map(nothing, (capture.text(), "All good.", "")))
    silent = [nothing("", "pytest", more) for more in ("", " 2>&1", " > out.txt", " &> ~/out")]
    assert silent == [True, True, False, False]


def test_a_missing_program_is_told_from_a_failure():
    assert readings.lacking(127, "> jest\n\nsh: 1: jest: not found\n") == "The sandbox has no program jest."
    assert "pytest" in readings.lacking(1, "/w/.venv/bin/python3: No module named pytest\n")
    assert readings.lacking(1, "E   ModuleNotFoundError: No module named 'calc'\nsh: 1: x: not found") is None
