"""Importing an agent's `tools/` folder."""

import sys
import traceback
from codecs import BOM_UTF8
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

from headrace import ids
from headrace.agent.builtin import SANDBOX_TOOLS
from headrace.agent.tools import Tool, describe, is_tool
from headrace.errors import SetupError


def load_tools(agent: str, folder: Path) -> tuple[str, dict[str, Tool]]:
    """A hash of the code, and its tools by name."""
    sources = sorted(path for path in folder.rglob("*.py") if not path.name.startswith("."))
    listing = [agent] + [f"{path.relative_to(folder).as_posix()} {_source_hash(path)}" for path in sources]
    code = ids.key("\n".join(listing))[:16]

    # A package of its own lets the files import each other, and two agents each have a `search.py`.
    package = f"headrace_tools_{ids.key(f'{folder} {code}')[:16]}"
    spec = ModuleSpec(package, None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    sys.modules.setdefault(package, module_from_spec(spec))
    invalidate_caches()

    tools: dict[str, Tool] = {}
    for path in sources:
        if path.parent != folder or path.name.startswith("_"):
            continue
        for function in filter(is_tool, _import(package, path).values()):
            tool = describe(function)  # type: ignore[arg-type]
            name = tool.spec.name
            if name in SANDBOX_TOOLS or tools.setdefault(name, tool).function is not function:
                raise SetupError(f"{path}: there is already a tool called {name}. Rename this one.")
    return code, tools


def _source_hash(path: Path) -> str:
    """The same for a file saved with CRLF or a BOM, as the code is."""
    try:
        return ids.digest(b"\n".join(path.read_bytes().removeprefix(BOM_UTF8).splitlines()))
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from None


def _import(package: str, path: Path) -> dict[str, object]:
    try:
        return vars(import_module(f"{package}.{path.stem}"))
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        hint = ""
        if isinstance(error, ModuleNotFoundError) and path.with_name(f"{error.name}.py").exists():
            hint = f" Import a file beside it with `from . import {error.name}`."
        raise SetupError(f"{where} cannot be imported: {type(error).__name__}: {error}.{hint}") from None
