"""The environment of a hook that can veto: no program that it starts by name is one that the run can change."""

import os
import sys
from pathlib import Path

from headrace.sandbox_agents.layout import Layout
from headrace.sandbox_agents.paths import links_on_the_way, within
from headrace.sandbox_agents.toolchains import MANAGED, linked_programs

_SCRATCH = ("/tmp", "/dev/shm")


def sealed_environment(layout: Layout) -> dict[str, str]:
    writable = [*layout.writable, *_SCRATCH]
    search = [*layout.environment["PATH"].split(":"), os.path.dirname(os.path.realpath(sys.executable))]
    search += os.defpath.split(":")
    fixed = [folder for folder in dict.fromkeys(search) if _is_fixed(Path(folder), writable)]
    chosen = {*MANAGED, *layout.spec.variables} - {"TMPDIR"}
    return {
        **{name: value for name, value in layout.environment.items() if name not in chosen},
        "PATH": ":".join(fixed) or os.devnull,  # An empty one means the working directory.
        "HOME": os.devnull,
        "PYTHONSAFEPATH": "1",
    }


def _is_fixed(folder: Path, writable: list[str]) -> bool:
    """A shim takes its version from the working directory, and a virtual environment may import from there."""
    if folder.name == "shims" or os.path.exists(folder.parent / "pyvenv.cfg"):
        return False
    paths = [str(folder), *(link for link, _ in linked_programs(folder))]
    return not any(
        within(step, writable) for path in paths for step in (os.path.realpath(path), *links_on_the_way(path))
    )
