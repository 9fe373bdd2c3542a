"""`[sandbox] setup`, through whole runs."""

import json
import shutil
import subprocess
import zipfile
from base64 import b64encode
from hashlib import sha256, sha512
from pathlib import Path

import pytest
import tomlkit

from headrace.actors.executor import setup_cache
from headrace.testing import call
from tests.sandbox_agents.programs import needs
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
    def make(context=(("lock", "1"), ("poison", "poison")), **policy):
        files = {f"context/{name}": content for name, content in dict(context).items()}
        return Work(headrace_stack, make_agent(files | {"headrace.toml": tomlkit.dumps({"sandbox": policy})}))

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


def test_beside_an_open_network_a_setups_credential_is_still_added(start, web, monkeypatch):
    monkeypatch.setenv("TEST_TOKEN", "for-the-proxy")
    work = start(
        setup=(f"curl -sS -x ${{HTTPS_PROXY:?}} https://{web.api}/hello >got",),
        setup_hosts=web.listed(web.api),
        credentials={"api": {"host": web.api, "value": "${TEST_TOKEN}"}},
        deny_network=False,
    )
    assert work(f"cat got; curl -s http://{web.address(web.site)}/hello") == "hello\n" * 2
    assert web.requests[-2][2]["Authorization"] == "for-the-proxy"


def npm_project(web, tmp_path):
    """Its own install script needs a source file."""
    needs("npm")
    (tmp_path / "package").mkdir()
    (tmp_path / "package/package.json").write_text('{"name": "tiny", "version": "1.0.0"}')
    subprocess.run(["tar", "czf", web.root / "tiny.tgz", "package"], cwd=tmp_path, check=True)
    integrity = "sha512-" + b64encode(sha512((web.root / "tiny.tgz").read_bytes()).digest()).decode()
    tiny = {"version": "1.0.0", "resolved": f"http://{web.site}/tiny.tgz", "integrity": integrity}
    own = {"dependencies": {"tiny": "1.0.0"}}
    files = {
        "package.json": json.dumps(own | {"scripts": {"postinstall": "cp source built"}}),
        "package-lock.json": json.dumps({"lockfileVersion": 3, "packages": {"": own, "node_modules/tiny": tiny}}),
        ".npmrc": f"registry=http://{web.site}/\naudit=false\nupdate-notifier=false\n",
        "source": "made\n",
    }
    return files, {"setup": ("npm ci",)}, "test -d node_modules/tiny && cat built"


def uv_project(web, tmp_path):
    if not (uv := shutil.which("uv") or shutil.which("uv", path=Path(__file__).parents[3] / ".tools/uv/bin")):
        pytest.skip("uv is not installed")
    with zipfile.ZipFile(path := web.root / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('made')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    index, digest = f"http://{web.site}/simple", sha256(path.read_bytes()).hexdigest()
    own = {"name": "own", "version": "1"}
    needed = {"dependencies": [{"name": "tiny"}], "metadata": {"requires-dist": [{"name": "tiny"}]}}
    wheels = [{"url": f"http://{web.site}/{path.name}", "hash": f"sha256:{digest}"}]
    tiny = {"name": "tiny", "version": "1", "source": {"registry": index}, "wheels": wheels}
    python = {"requires-python": ">=3.8"}
    files = {
        "pyproject.toml": tomlkit.dumps({"project": own | python | {"dependencies": ["tiny"]}}),
        "uv.lock": tomlkit.dumps(
            {"version": 1, **python, "package": [own | {"source": {"virtual": "."}} | needed, tiny]}
        ),
        "uv.toml": f'index-url = "{index}"\npython-downloads = "never"',
    }
    folder = Path(uv).resolve().parent
    policy = {"env": {"PATH": f"{folder}:/usr/bin:/bin"}, "readable_roots": (str(folder),)}
    return files, {"setup": ("uv sync --locked",), **policy}, ".venv/bin/python -m tiny"


@pytest.mark.parametrize("project", [npm_project, uv_project])
def test_what_a_known_installer_downloads_is_cached_with_no_setup_files(start, web, tmp_path, project):
    files, policy, look = project(web, tmp_path)
    work = start(files, setup_hosts=web.listed(web.site), **policy)
    web.requests.clear()
    assert [work(look), work(look)] == ["made\n"] * 2
    assert len(web.requests) == 1


def test_a_download_ahead_that_fails_leaves_the_commands_to_run(start):
    files = {"uv.lock": "", "pyproject.toml": "", "rc": 'uv() { echo "$@" >ran; }'}
    work = start(files, setup=("uv sync",), env={"BASH_ENV": "./rc", "PATH": "/nowhere"})
    assert work('read -r line <ran; echo "$line"') == "sync\n"
