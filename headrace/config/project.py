"""Which files make a folder a project, and which of them say what its agent may do."""

import os
from collections.abc import Iterable
from pathlib import Path

from headrace.bus.embedded.home import home
from headrace.config.text import find
from headrace.errors import SetupError

INSTRUCTIONS = "instructions.md"
CONFIG = "headrace.toml"
CODE = "agent.py"
GUIDE = "agents.md"
RESOURCE_FOLDERS = (".headrace", ".claude", ".agents")
"""The first shadows the others."""
KINDS = ("agents", "skills", "memory")

_MARKS = (CONFIG, INSTRUCTIONS, CODE, ".env", GUIDE, *RESOURCE_FOLDERS)
_OF_AN_AGENT = ("skills", "agents", "context")


def global_config() -> Path:
    return home() / "config.toml"


def redirected_config() -> Path | None:
    named = os.environ.get("HEADRACE_CONFIG")
    try:
        return Path(named).expanduser().absolute() if named else None
    except RuntimeError:
        raise SetupError(f"HEADRACE_CONFIG is {named}, and there is no such home folder. Give the full path.") from None


def misplaced_config(folder: Path) -> Path | None:
    """A project's file that is named as the global one is."""
    inner = find(folder, RESOURCE_FOLDERS[0])
    if inner is None or not inner.is_dir() or inner.resolve() == home().resolve():
        return None
    return find(inner, global_config().name)


def marks(folder: Path) -> list[str]:
    """The entries that would have an effect if this were the project."""
    return sorted(path.name for path in folder.iterdir() if path.name.lower() in _MARKS and path.resolve() != home())


def has_own_agent(folder: Path) -> bool:
    """Otherwise it configures the built-in agent, and its `tools/` and `context/` are ordinary folders."""
    return bool(find(folder, INSTRUCTIONS) or find(folder, CODE))


def controls(folder: Path, code: Iterable[Path] | None) -> list[str]:
    """Paths that commands must not change or make. The last part of each is a glob, in lower case.

    `code` are the files that its own agent has imported, or None if it has no such agent.
    """
    names = list(_MARKS)
    if code is not None:
        inside = [path.relative_to(folder).parts[0] for path in code if path.is_relative_to(folder)]
        modules = {"agent", "tools", *(name.lower().removesuffix(".py") for name in inside)}
        names += ["__pycache__"] if inside or find(folder, CODE) else []
        # Python would import any of these in place of the module.
        names += [*_OF_AN_AGENT, *(name + end for name in modules for end in ("", ".py", ".pyc", ".so", ".*.so"))]
    return [str(folder / name) for name in sorted(set(names))]


def shared_controls() -> list[str]:
    """These are outside every workspace, unless a link or a variable leads into one."""
    paths = (global_config(), redirected_config(), *(home() / name for name in (*KINDS, GUIDE)))
    return [str(path) for path in paths if path]
