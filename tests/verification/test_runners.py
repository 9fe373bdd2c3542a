"""Passes that a real runner gives although the delivered code is broken."""

import pytest

TEST = "python3 -m unittest"
PYTHON = r"""
rm -r tests; touch setup.py; echo 'N = 1' > calc.py
printf 'import unittest, calc\nclass T(unittest.TestCase):\n  def test(self): assert calc.N == 1\n' > test_a.py
"""
BREAK = "echo 'N = 22' > calc.py"
SHIM = "printf '#!/bin/sh\\n%s\\n' '{}' > {path}; chmod +x {path}"


@pytest.fixture
def bench(bench_for):
    return bench_for(verification={"after_edit": "on"})


def verdict(result):
    return result.verification.described(), result.verification.checks[0].reason


def test_skipping_every_test_is_no_pass(bench):
    result = bench.turn(f"{BREAK}; sed -i 's/^class/@unittest.skip(0)\\n&/' test_a.py", TEST, setup=PYTHON)
    assert (*verdict(result), result.verification.checks[0].attempts) == ("skipped", "no_tests", 1)
    assert "no test passed" in bench.heard()[-1]


def test_a_runner_with_no_tests_does_not_count_beside_one_that_has_some(bench_for):
    bench = bench_for(verification={"test": ["echo 1 skipped in 1s", TEST], "require": True})
    result = bench.turn(setup=PYTHON)
    assert (result.state, *verdict(result)) == ("completed", "fresh", "no_tests")
    assert bench.turn("rm test_a.py", setup=PYTHON).reason == "verification_failed"


def test_a_stand_in_for_the_runner_is_no_plain_pass(bench_for):
    lane = f"out/{TEST}"
    bench = bench_for(verification={"test": [lane]})
    setup = f'{PYTHON}mkdir out; ln -s "$(type -P python3)" out/python3'
    result = bench.turn(f"{BREAK}; rm out/*; {SHIM.format('echo OK', path='out/python3')}", lane, setup=setup)
    assert verdict(result) == ("fresh, but the tests or their setup were changed", "passed")


def test_a_program_that_a_node_script_names_is_bound(bench_for):
    bench, jest = bench_for(verification={"test": ["sh check.sh || node"]}), "node_modules/.bin/jest"
    scripts = '{"scripts": {"test": "npm run unit", "unit": "cross-env A=1 jest"}}'
    setup = f"echo '{scripts}' > package.json; mkdir -p node_modules/.bin; {SHIM.format('exit 1', path=jest)}"
    verification = bench.turn("sh check.sh || node", SHIM.format("", path=jest), setup=setup, git=False).verification
    assert (verification.checks[0].changed, verification.tests_changed) == (("toolchain",), (jest,))


def test_an_edit_that_keeps_size_and_mtime_is_not_hidden_by_the_runners_cache(bench):
    aged = "touch -d 2020-01-01 calc.py"
    result = bench.turn(TEST, f"ls __pycache__/calc* && echo 'N = 2' > calc.py && {aged}", TEST, setup=PYTHON + aged)
    assert verdict(result) == ("failed", "exit_status")


def test_an_edit_within_the_second_of_the_one_before_is_not_hidden_by_bytecode(bench):
    same_second = "touch -d 2099-01-01 calc.py"
    result = bench.turn(TEST, f"echo 'N = 2' > calc.py && {same_second}", TEST, setup=PYTHON + same_second)
    assert verdict(result) == ("failed", "exit_status")
