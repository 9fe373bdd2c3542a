"""The package as users get it, away from the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = shutil.which("uv", path=ROOT / ".tools" / "uv" / "bin") or shutil.which("uv")


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.timeout(400)
@pytest.mark.skipif(not (UV and (ROOT / ".git").exists()), reason="needs uv and a Git checkout")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_survives_its_kill_when_installed(tmp_path, source):
    if source == "wheel":
        run(UV, "build", "--python", sys.executable, "--out-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    run(UV, "venv", "--python", sys.executable, tmp_path / "env")
    run(UV, "pip", "install", "--python", tmp_path / "env", "--constraint", ROOT / "requirements.txt", package)

    screen = run(tmp_path / "env" / "bin" / "headrace", "demo", cwd=tmp_path)
    order = [
        "Model: scripted",
        "FAILED (failures=1)",
        "kill -9",
        "Outcome unknown",
        "OK",
        "tests pass",
        "+    share, rest",
        "fresh: `python3 -m unittest` passed",
    ]
    for expected in order:
        assert expected in screen
        screen = screen[screen.index(expected) :]
