"""Colours and completion."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from headrace.cli import themes
from headrace.errors import SetupError
from tests.support.terminal import Terminal


@pytest.mark.parametrize(
    ("env", "start"),
    [
        ({}, b"\x1b[31mheadrace:"),
        ({"HEADRACE_THEME": "Mono"}, b"\x1b[1mheadrace:"),
        ({"HEADRACE_THEME": "nope"}, b"headrace: There is no theme 'nope'."),
        ({"NO_COLOR": "1"}, b"headrace: Say"),
        ({"TERM": "dumb"}, b"headrace: Say"),
    ],
)
def test_the_environment_decides_on_colour(cli, env, start):
    terminal = Terminal(cli, "submit", env=env)
    assert terminal.status() == 2
    assert terminal.seen.startswith(start)


def test_a_theme_of_ones_own_is_saved_and_checked(monkeypatch):
    monkeypatch.setenv("COLORTERM", "truecolor")
    path = Path(os.environ["HEADRACE_HOME"]) / "themes" / "Dusk.TOML"
    path.parent.mkdir()
    path.write_bytes(b'\xef\xbb\xbfRed = "bold #FF0080"\r\ncode = "monokai"\r\n')
    themes.choose("dusk")
    theme = themes.load(themes.chosen())
    assert (theme.paint("a", "red"), theme.paint("a", "green")) == (
        "\x1b[1;38;2;255;0;128ma\x1b[0m",
        "\x1b[32ma\x1b[0m",
    )
    for text, problem in {
        'pink = "red"': "no key `pink`",
        'red = "loud"': "not a theme",
        "code = 1": "no style",
    }.items():
        path.write_text(text)
        with pytest.raises(SetupError, match=problem):
            themes.load("dusk")


SHELLS = {
    "bash": (["--norc", "-i"], 'eval "$(headrace completion bash)"'),
    "zsh": (["-f", "-i"], 'autoload -U compinit; compinit -u -D; eval "$(headrace completion zsh)"'),
    "fish": (["--no-config", "-i"], "headrace completion fish | source"),
}


@pytest.mark.parametrize("name", SHELLS)
def test_a_shell_completes_commands_options_and_values(cli, tmp_path, name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    options, setup = SHELLS[name]
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HOME": str(tmp_path), "TERM": "vt100"}
    if name == "fish":  # Its editor asks the terminal questions, which this one does not answer.
        ask = f"{setup}; complete -C 'headrace cha'; complete -C 'headrace chat --autonomy y'"
        said = subprocess.run([name, "--no-config", "-c", ask], env=env, capture_output=True, text=True).stdout
        assert [line.split("\t")[0] for line in said.splitlines()] == ["chat", "yolo"]
        return
    shell = Terminal(cli, *options, program=["setsid", "--ctty", name], env=env, columns=200)
    shell.type(f"{setup}; echo $((6 * 7))go\n").shows("42go")
    shell.type("headrace cha\t").shows("headrace chat").type("--auto\t").shows("chat --autonomy")
    shell.type("y\t").shows("headrace chat --autonomy yolo")


def test_help_loads_none_of_the_terminals_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "headrace", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "chat" in done.stdout
    assert "typer" in loaded
    assert not loaded & {"rich", "prompt_toolkit", "markdown_it", "pygments", "watchfiles"}
