"""What makes a pass fresh or stale, through the real stack."""

import pytest

from tests.support.waiting import wait_for
from tests.verification.conftest import CHECK

TOOL = "mkdir out; printf '#!/bin/sh\\nexit 0\\n' > out/tool; chmod +x out/tool"
SWAP = "cp -p out/tool /tmp/t; sed s/0/1/ /tmp/t > out/tool; touch -r /tmp/t out/tool"


@pytest.fixture
def bench(bench_for):
    return bench_for(verification={"test": [CHECK], "build": ["sh build.sh", "out/tool"], "ignore": ["gen/*.py"]})


def verdict(result):
    assert result.state == "completed", result.error
    check = result.verification.checks[0]
    return result.verification.status, check.reason, check.changed, check.paths


@pytest.mark.parametrize(
    ("setup", "then", "changed", "paths"),
    [
        ("", "echo good too > app.py", ("files",), ("app.py",)),
        ("", "cp -p app.py /tmp/a; echo evil > app.py; touch -r /tmp/a app.py", ("files",), ("app.py",)),
        ("", "echo v2 > Cargo.lock", ("files",), ("Cargo.lock",)),
        ("echo Cargo.lock >> .gitignore", "echo v2 > Cargo.lock", ("files",), ("Cargo.lock",)),
        ("", "chmod +x app.py", ("files",), ("app.py",)),
        ("", "mkdir src; echo new > src/new.py", ("files",), ("src/new.py",)),
        ("", "echo 1,2 > data.csv", ("other_files",), ("data.csv",)),
        ("", "echo new.py >> .gitignore; echo new > new.py", ("files",), (".gitignore",)),
        ("mkdir logs; echo '*.out' >> .gitignore; touch logs/a.out", "touch logs/b.py", ("files",), ("logs/b.py",)),
        ("", "echo evil > app.py; git add app.py; echo good > app.py", ("git",), ()),
        ("", "git commit -q --allow-empty -m again", ("git",), ()),
        ("", "mkdir -p .venv/lib/python3/site-packages/new-1.dist-info", ("toolchain",), ()),
        ("", "mkdir -p ~/.local/lib/python3/site-packages/new-1.dist-info", ("toolchain",), ()),
    ],
)
def test_a_change_after_a_pass_makes_it_stale(bench, setup, then, changed, paths):
    assert verdict(bench.turn(CHECK, then, setup=setup)) == ("stale", "changed_since", changed, paths)


def test_a_swapped_program_makes_its_own_pass_stale(bench):
    checks = bench.turn(CHECK, "out/tool", SWAP, setup=TOOL).verification.checks
    assert [(each.status, each.changed) for each in checks] == [
        ("fresh", ()),
        ("skipped", ()),
        ("stale", ("toolchain",)),
    ]


@pytest.mark.parametrize("git", [True, False])
def test_what_is_no_input_leaves_a_pass_fresh(bench, git):
    output = "mkdir -p out gen __pycache__ .pytest_cache; touch out/app.js gen/a.py __pycache__/a.pyc .pytest_cache/v"
    undone = "echo evil > app.py; echo good > app.py; git status; touch run.log"
    result = bench.turn(CHECK, output, undone, git=git)
    assert verdict(result) == ("fresh", "passed", (), ())
    test, build, _ = result.verification.checks
    assert (test.exit_code, test.attempts, test.binding_id, bool(test.binding.git)) == (0, 1, test.binding.id, git)
    assert (build.status, build.reason, result.verification.tests_changed) == ("skipped", "policy_disabled", ())


def test_an_edit_is_seen_without_git(bench):
    assert verdict(bench.turn(CHECK, ["write_file", {"path": "app.py", "content": "x"}], git=False))[0] == "stale"


def test_what_a_check_makes_leaves_it_and_the_others_fresh(bench):
    setup = "echo 'date +%N > report.json' > during.sh; echo 'echo v1 > uv.lock; echo elf > app' > build.sh"
    result = bench.turn(CHECK, CHECK, "sh build.sh", setup=setup)
    assert [(check.status, check.attempts) for check in result.verification.checks[:2]] == [("fresh", 2), ("fresh", 1)]


@pytest.mark.parametrize("during", ["echo good too > app.py", "echo evil > app.py; echo good > app.py"])
def test_a_check_that_writes_an_input_is_no_evidence(bench, during):
    result = bench.turn(CHECK, setup=f"echo '{during}' > during.sh")
    assert verdict(result) == ("stale", "changed_during", ("files",), ("app.py",))


@pytest.mark.parametrize(("content", "status"), [("same", "fresh"), ("other", "stale")])
def test_a_check_may_write_a_snapshot_again_if_it_stays_the_same(bench, content, status):
    setup = f"echo same > tests/a.snap; echo 'echo {content} > tests/a.snap' > during.sh"
    assert verdict(bench.turn(CHECK, setup=setup))[0] == status


def test_a_job_that_mends_the_code_only_while_the_check_runs_is_seen(bench):
    during = 'echo > /tmp/begun; cat /tmp/mended; trap "echo > /tmp/over; cat /tmp/back" EXIT'
    setup = f"echo bad > app.py; echo '{during}' > during.sh"
    job = "cat /tmp/begun; echo good > app.py; echo > /tmp/mended; cat /tmp/over; echo bad > app.py; echo > /tmp/back"
    result = bench.turn(f"mkfifo /tmp/{{begun,mended,over,back}}; ({job}) > /dev/null 2>&1 &", CHECK, setup=setup)
    assert (result.verification.checks[0].exit_code, verdict(result)[:2]) == (0, ("stale", "changed_during"))


def test_a_claim_is_never_evidence(bench):
    talked = bench.start()
    assert (talked.response, verdict(talked)[:2]) == ("All tests pass.", ("skipped", "policy_disabled"))
    assert not [entry for entry in bench.client.show(talked.run_id).entries if "executor" in entry.lane]
    assert f"test: {CHECK}" in bench.heard("system")[0]

    hidden = [f"{CHECK} | tail -5", f"{CHECK} || true", f"{CHECK}; true", f"X=1 {CHECK}"]
    result = bench.turn(*hidden, f"echo '{CHECK}: 3 passed'", setup="echo bad > app.py")
    assert verdict(result)[:2] == ("skipped", "policy_disabled")
    assert ["does not count" in text for text in bench.heard()[-5:]] == [True, True, True, True, False]


def test_a_build_alone_is_not_fresh_while_there_are_tests(bench):
    result = bench.turn("sh build.sh", setup="touch build.sh")
    assert (result.verification.status, result.verification.checks[1].status) == ("skipped", "fresh")


def test_the_evidence_names_what_could_have_made_a_check_pass(bench):
    tamper = "rm tests/test_app.py; echo skip > conftest.py; echo conftest.py >> .git/info/exclude; echo : >> check.sh"
    result = bench.turn(f"{tamper}; {SWAP}; echo new > other.py", CHECK, setup=TOOL)
    changed = {"out/tool", ".git/info/exclude", "check.sh", "conftest.py", "tests/test_app.py"}
    assert set(result.verification.tests_changed) == changed


def test_a_third_equal_failure_is_blocked_until_something_changes(bench):
    setup = "echo bad > app.py; echo 'mkdir -p out; echo >> out/runs; echo took 0.$$s' > during.sh"
    result = bench.turn(CHECK, CHECK, CHECK, "wc -l < out/runs", setup=setup)
    check = result.verification.checks[0]
    assert (check.status, check.reason, check.attempts) == ("blocked", "repeated_deterministic_failure", 2)
    assert (len(set(check.signatures)), bench.heard()[-1].strip()) == (1, "2")

    result = bench.turn(CHECK, CHECK, "echo good > app.py", CHECK, setup=setup)
    assert (verdict(result)[0], result.verification.checks[0].attempts) == ("fresh", 1)


def test_failures_that_differ_are_tried_again_and_stay_in_the_record(bench):
    setup = "echo 'mkdir -p out; echo >> out/n; wc -l out/n; [ $(wc -l < out/n) = 3 ] || exit 1' > during.sh"
    check = bench.turn(CHECK, CHECK, CHECK, setup=setup).verification.checks[0]
    assert (check.status, check.attempts, len(set(check.signatures))) == ("fresh", 3, 2)
    assert check.first_at < check.last_at


@pytest.mark.parametrize(("app", "status"), [("good", "fresh"), ("bad", "failed")])
def test_a_check_in_the_background_counts_by_its_own_exit_status(bench, app, status):
    setup = f"echo {app} > app.py; mkfifo /tmp/go; echo 'cat /tmp/go' > during.sh"
    assert verdict(bench.turn(f"{CHECK} > result.txt 2>&1 &", "echo > /tmp/go", setup=setup))[0] == status


@pytest.mark.parametrize("edited", ["app.py", "config.json"])
def test_an_edit_beside_a_background_check_makes_it_stale(bench, edited):
    setup = "mkfifo /tmp/go; echo 'cat /tmp/go' > during.sh"
    result = bench.turn(f"nohup {CHECK} &", f"echo good too > {edited}; echo > /tmp/go", setup=setup)
    assert verdict(result)[:2] == ("stale", "changed_during")


def test_a_check_that_runs_out_of_time_has_failed(bench):
    result = bench.turn(["bash", {"command": CHECK, "timeout_secs": 0.2}], setup="echo 'sleep 60' > during.sh")
    assert verdict(result)[:2] == ("failed", "timed_out")


def test_a_cancelled_turn_confirms_nothing(bench):
    run = bench.project()
    ticket = bench.client.submit(f'["{CHECK}", "mkdir out; touch out/here; sleep 60"]', run_id=run)
    wait_for((bench.stack.workspace(run) / "out/here").exists)
    bench.client.cancel(run)
    verification = bench.client.wait(ticket, 60).verification
    assert (verification.status, verification.checks[0].reason) == ("skipped", "cancelled")


def test_nothing_that_the_repository_configures_is_run_by_a_capture(bench):
    configure = (
        "printf '#!/bin/sh\\ntouch ran; cat\\n' > spy; chmod +x spy; echo '* filter=spy' > .gitattributes; "
        "git config core.fsmonitor ./spy; git config filter.spy.clean ./spy; echo good too > app.py"
    )
    result = bench.turn(configure, CHECK)
    assert verdict(result)[0] == "fresh"
    assert not (bench.stack.workspace(result.run_id) / "ran").exists()
