"""Which lanes a project has, which commands are one of them, and which failures are the same."""

import pytest

from headrace.actors.executor.checks.detection import lanes_of
from headrace.actors.executor.checks.signatures import signature
from headrace.actors.executor.checks.spelling import programs, recognise
from headrace.messages.verification import Lanes, VerificationPolicy

LANES = ("python3 -m pytest", "cargo test --locked", "make lint && make test", "npm test")
CASE = "import unittest\nclass T(unittest.TestCase): ..."
SCRIPTS = '\ufeff{"scripts": {"test": "jest", "build": "tsc"}}\r\n'


@pytest.mark.parametrize(
    ("files", "test", "build"),
    [
        ({"README.md": ""}, [], []),
        ({"Cargo.toml": ""}, ["cargo test"], ["cargo build"]),
        ({"package.json": SCRIPTS, "pnpm-lock.yaml": ""}, ["pnpm test"], ["pnpm run build"]),
        ({"package.json": '{"scripts": {"test": "echo Error: no test specified && exit 1"}}'}, [], []),
        ({"package.json": "{"}, ["npm test"], []),
        ({"package.json": '{"packageManager": null, "scripts": {"//": [""], "test": "jest"}}'}, ["npm test"], []),
        ({"pyproject.toml": ""}, [], []),
        ({"pyproject.toml": "", "tests/test_a.py": "def test(): ..."}, ["python3 -m pytest"], []),
        ({"setup.py": "", "tests/test_a.py": CASE}, ["python3 -m unittest discover -s tests"], []),
        ({"setup.py": "", "tests/test_a.py": CASE, "tests/__init__.py": ""}, ["python3 -m unittest"], []),
        (
            {"pytest.ini": "", "go.mod": "", "package.json": SCRIPTS, "Cargo.toml": "", "Cargo.lock": ""},
            ["cargo test --locked", "npm test", "go test ./...", "python3 -m pytest"],
            ["cargo build --locked", "npm run build", "go build ./..."],
        ),
    ],
)
def test_lanes_are_detected_from_manifests(tmp_path, files, test, build):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert lanes_of(str(tmp_path), VerificationPolicy()) == Lanes(tuple(test), tuple(build))
    assert lanes_of(str(tmp_path), VerificationPolicy(test=())) == Lanes((), tuple(build))


@pytest.mark.parametrize(
    ("text", "lane"),
    [
        *((text, 0) for text in (" python3  -m 'pytest'\n", "pytest -q --tb=short", "python -m pytest -xvs 2>&1")),
        *((text, 0) for text in ("cd /work && pytest", "cd . && pytest > out.txt 2>&1", "nohup pytest &>log &")),
        ("cargo test -q --locked", 1),
        ("cargo test", 1),
        ("make lint && make test 2>&1", 2),
        ("npm run test", 3),
    ],
)
def test_a_check_is_recognised_however_it_is_spelled(text, lane):
    found = recognise(text, LANES, "/work")
    assert (found.command, found.background) == (LANES[lane], text.endswith("&"))


@pytest.mark.parametrize(
    "text",
    [
        *("pytest tests/test_a.py", "pytest -k easy", "pytest --collect-only", "pytest --co", "pytest --version"),
        *("pytest -V", "pytest -h", "pytest --lf", "pytest -c /dev/null", "pytest -p mine", "pytest --setup-plan"),
        *("pytest | tail", "pytest || true", "pytest; true", "pytest\ntrue", "! pytest", "true || pytest", "pytest &&"),
        *(
            "pytest & true",
            "pytest 2>&1 | tail",
            "pytest > log; true",
            "pytest > $(true)",
            "pytest >(true)",
            "pytest |&",
        ),
        *("cd sub && pytest", "cd /work/sub && pytest", "cd / && pytest", "cd $X && pytest", "./pytest", "# pytest"),
        *("PYTEST_ADDOPTS=--co pytest", "PATH=. pytest", "pytest $X", "pytest() { :; }; pytest", "echo pytest"),
        *(
            "cargo test --locked --no-run",
            "make lint",
            "npm test --if-present",
            "",
            "&",
            "pytest " * 9999,
        ),
    ],
    ids=lambda text: text[:30],
)
def test_a_command_whose_status_may_not_be_the_whole_checks_is_none(text):
    assert recognise(text, LANES, "/work") is None


def test_a_checks_programs_are_those_of_every_spelling_and_none_that_it_builds():
    assert programs("CI=1 python3 -m pytest") == ("python3", "pytest", "python")
    assert programs("./configure && make && ./out/tests | /bin/cat") == ("./configure", "make", "/bin/cat")


def test_a_signature_ignores_what_differs_from_run_to_run():
    first = "at 0x7f3a1b2c4d50 in /tmp/pytest-1/a\nassert 1 == 2\n==== 1 failed in 0.12s ===="
    second = "assert 1 == 2\nat 0x7f99ffee0010 in /tmp/pytest-2/a\n===== 1 failed in 10.3s ====="
    assert signature(1, first) == signature(1, second)
    assert len({signature(1, first), signature(2, first), signature(1, first.replace("== 2", "== 3"))}) == 3
