import importlib
import shutil
from pathlib import Path

from tests.sandbox_agents.programs import needs

PYTHON = """
import asyncio, multiprocessing, os, shutil, time
from concurrent.futures import ProcessPoolExecutor

def test_processes_and_threads():
    with ProcessPoolExecutor(2) as pool, multiprocessing.Manager() as manager:
        assert list(pool.map(abs, [-1, -2])) == list(manager.list([1, 2]))
    asyncio.run(asyncio.to_thread(time.sleep, 0.01))

def test_files(tmp_path):
    os.mkdir("a"), os.mkdir("b"), open("a/x", "w").close()
    os.link("a/x", "b/y")
    os.rename("a/x", "b/x")
    os.chmod("b/x", 0o751), os.utime("b/x", (5, 5))
    found = os.stat(shutil.copy2("b/x", tmp_path))
    assert (found.st_mode & 0o777, found.st_mtime) == (0o751, 5)
"""


def succeeds(box, command):
    done = box(f"set -e; {command}")
    assert done.exit_code == 0, done.text
    return done.text


def test_git_venv_pytest_and_multiprocessing_work(main_box):
    needs("git")
    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"):
        source = Path(importlib.import_module(name).__file__)
        if source.name == "__init__.py":
            shutil.copytree(source.parent, main_box.workspace / "packages" / name)
        else:
            shutil.copy(source, main_box.workspace / "packages")
    (main_box.workspace / "test_it.py").write_text(PYTHON)
    assert "first" in succeeds(main_box, "git init -q; git add test_it.py; git commit -qm first; git gc -q; git log")
    pytest = "python3 -m venv --without-pip env; PYTHONPATH=packages env/bin/python -m pytest -q test_it.py"
    assert "2 passed" in succeeds(main_box, pytest)


def test_npm_test_works(main_box):
    needs("npm")
    (main_box.workspace / "package.json").write_text('{"scripts": {"test": "node -p 6*7"}}')
    assert "42" in succeeds(main_box, "npm test")


def test_a_server_from_one_call_answers_the_next_and_no_other_run(main_box):
    needs("curl")
    succeeds(main_box, "echo served >page; python3 -u -m http.server 0 --bind 127.0.0.1 >log 2>&1 & echo $! >pid")
    port = succeeds(main_box, "until grep -oP 'port \\K[0-9]+' log; do sleep 0.02; done").split()[-1]
    assert succeeds(main_box, f"curl -sS localhost:{port}/page") == "served\n"
    assert main_box(f"curl -sS localhost:{port}/page", run="other").exit_code == 7
    succeeds(main_box, "kill $(cat pid)")
