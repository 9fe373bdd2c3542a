"""Where hooks' scripts are, found without running anything of a project's."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from headrace.config import layers, project
from headrace.config.text import find
from headrace.errors import SetupError


def locate(script: str, folder: Path | None) -> Path:
    """`folder` holds the file that declares the hook."""
    try:
        path = Path(script).expanduser()
    except RuntimeError:
        raise SetupError(f"The `script` {script} starts with the home of no known user. Write out its path.") from None
    if path.is_absolute():
        return path
    if folder is None:
        raise SetupError(f"The `script` {script} is relative, and the agent has no folder. Make it absolute.")
    return folder / path


def control(script: Path) -> str:
    """As `project.controls` has its paths. If the script's folder is missing, that must not be made."""
    while not os.path.lexists(script.parent):
        script = script.parent
    name = script.name.lower()
    return str(script.parent / (glob.escape(name) if "*" in name else name))


def controls_in(file: Path) -> Iterator[str]:
    """For the scripts that a file of settings names."""
    for hook in layers.read_file(file).table.get("hooks", ()):
        if hook.get("enabled", True) and (script := hook["action"].get("script")):
            with suppress(SetupError):
                yield control(locate(script, file.absolute().parent))


def controls_of(folder: Path) -> Iterator[str]:
    """For the scripts in the settings of a project and of its child agents."""
    waiting, seen = [folder], set()
    while waiting:
        if (real := os.path.realpath(each := waiting.pop())) in seen:
            continue
        seen.add(real)
        with suppress(OSError, SetupError):  # Such a project does not load.
            if file := find(each, project.CONFIG):
                yield from controls_in(file)
            if children := find(each, "agents"):
                waiting += children.iterdir()
