"""What this process runs from a folder that commands can write. Changing it would run code outside the sandbox."""

import sys
from pathlib import Path

from headrace.agent import files

_AGENT_PACKAGES = "headrace_agent_"
_AGENT_ENTRIES = (files.INSTRUCTIONS, files.CONFIG, Path(files.CODE).stem, "tools", "skills", "agents")


def own_code(workspace: Path) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The folders below the workspace that are Headrace's, and the names at its top that are."""
    folders = {Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)}
    names: set[str] = set()
    modules = {name: module for name, module in sys.modules.copy().items() if name.startswith(_AGENT_PACKAGES)}
    for package in (name for name in modules if "." not in name):
        folders.add(folder := Path(modules[package].__path__[0]).resolve())
        if folder == workspace:
            imported = {name.split(".")[1].lower() for name in modules if name.startswith(f"{package}.")}
            names |= {*_AGENT_ENTRIES, *imported, *(["__pycache__"] if imported - {"tools"} else [])}
    return tuple(sorted(str(folder) for folder in folders if workspace in folder.parents)), tuple(sorted(names))
