"""`[sandbox] setup`, through whole runs."""

import shutil

import pytest
import tomlkit

from headrace.actors.executor import setup_cache
from headrace.testing import call
from tests.support.web import web  # noqa: F401

# ruff: noqa: F811
MAKE = 'mkdir -p .venv; touch .venv/pyvenv.cfg; ls >.venv/saw; echo "$PWD" >.venv/place; cp lock ~/lock'


class Work:
    def __init__(self, start, folder):
        self.replies = []
        self.stack = start(lambda _: self.replies.pop(0) if self.replies else "done", folder)

    def __call__(self, command, run=None):
        self.replies.append(call("bash", command=command))
        result = self.stack.client.run("Work.", run_id=run)
        assert result.state == "completed", result.error
        self.run = result.run_id
        return self.stack.model.requests[-1].texts("tool")[-1]

    def lose_disk(self):
        for name in ("workspaces", "private"):
            shutil.rmtree(self.stack.data / name / self.run)


@pytest.fixture
def start(headrace_stack, make_agent):
    def make(**policy):
        files = {"headrace.toml": tomlkit.dumps({"sandbox": policy}), "context/lock": "1", "context/poison": "poison"}
        return Work(headrace_stack, make_agent(files))

    return make


def test_setup_runs_once_with_its_own_network_and_again_after_a_move(start, web):
    fetch = f"curl -sf http://{web.site}/hello"
    work = start(setup=(MAKE, f"{fetch} >.venv/got; sleep 300 &"), setup_hosts=web.listed(web.site))
    web.requests.clear()
    assert work(f"cat .venv/got; {fetch} -x 127.0.0.1:61080 || echo closed") == "hello\nclosed\n"
    work("true", work.run)
    assert len(web.requests) == 1
    work.lose_disk()
    assert work("cat .venv/got", work.run).startswith("hello\n")
    assert len(web.requests) == 2


def test_the_cache_goes_by_the_lock_files_and_holds_nothing_else_of_a_run(start, web, monkeypatch):
    monkeypatch.setattr(setup_cache, "MAX_ENTRIES", 1)
    setup = (MAKE, f"curl -sf http://{web.site}/hello >.venv/got; cat poison >>.venv/got; :")
    work = start(setup=setup, setup_hosts=web.listed(web.site), setup_files=("lock", "absent/file"))
    web.requests.clear()
    look = 'cat .venv/saw .venv/got ~/lock; [ "$(cat .venv/place)" = "$PWD" ]'
    assert work(f"{look}; echo poison >>.venv/got") == "lock\nhello\n1"
    assert work(look) == "lock\nhello\n1"
    assert len(web.requests) == 1
    work("printf 2 >lock", work.run)
    work.lose_disk()
    assert work(look, work.run).startswith("lock\nhello\n2")
    assert (len(web.requests), len(list((work.stack.data / "setups").iterdir()))) == (2, 1)


def test_a_failure_is_told_once_and_not_cached(start, caplog):
    work = start(setup=("cat lock; exit 9", "touch later"), setup_files=("lock",))
    for _ in range(2):
        told = work("ls")
        assert told.startswith("lock\npoison\n[The sandbox's setup failed")
        assert told.endswith("`cat lock; exit 9` did not succeed.\n1\n[Exit status 9.]]")
    assert "setup failed" in caplog.text
    assert work("rm lock; ln -s poison lock; ls", work.run) == "lock\npoison\n"
    work.lose_disk()
    assert "lock, of the `setup_files`, is not a plain file" in work("true", work.run)
