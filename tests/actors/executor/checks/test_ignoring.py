"""Without Git, the same files count as with it."""

import os
import random
import shutil
import subprocess

import msgspec
import pytest

from headrace.actors.executor.checks.inputs import Inputs
from headrace.sandbox_agents import wire

PATHS = ["a.o", "b c.py", "#x", "out/a.o", "out/b.py", "src/out", "src/a.o", "src/gen/out/a.py", "build/make.py"]
RULES = [
    *("*.o", "!a.o", "/a.o", "out", "out/", "/out/", "!out/", "out/*", "!out/b.py", "src/**", "**/gen", "src/**/a.*"),
    *("*", "!*/", "!*.py", "[^a].py", "b\\ c.py  ", "\\#x", "#x", "src/*/out", "?.o", "gen/", "", "/", "**/"),
]


def sandbox(folder, **variables):
    async def perform(script, _):
        command = [shutil.which("bash"), "-c", script.command]
        done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True)
        return wire.Done(msgspec.json.encode(wire.Exit(done.returncode, done.stdout)).decode())

    return perform


@pytest.mark.asyncio
async def test_ignore_files_are_read_as_git_reads_them_also_after_a_change(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for path in map(tmp_path.joinpath, PATHS):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    chance, without = random.Random(5), Inputs(str(tmp_path), ())
    for _ in range(40):
        rules = {name: chance.sample(RULES, 3) for name in (".gitignore", "src/.gitignore", ".git/info/exclude")}
        for name, lines in rules.items():
            (tmp_path / name).write_text(chance.choice(["", "\ufeff"]) + chance.choice(["\n", "\r\n"]).join(lines))
        theirs = await Inputs(str(tmp_path), ()).look(sandbox(tmp_path))
        ours = await without.look(sandbox(tmp_path, PATH=str(tmp_path / "none")))
        assert (ours.git.absent, ours.files.whole().keys()) == (True, theirs.files.whole().keys()), rules
