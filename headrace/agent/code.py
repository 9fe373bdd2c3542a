"""Importing an agent's Python files, and the hash that stands for them."""

import inspect
import marshal
import sys
import traceback
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from itertools import count
from pathlib import Path
from typing import Any

from headrace import ids
from headrace.agent import files
from headrace.agent.definition import Agent
from headrace.agent.tools import is_tool
from headrace.errors import HeadraceError, SetupError

_numbers = count()


class Package:
    """A folder as a package of its own. So its files can import each other, and two agents each have a `search.py`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._name = f"headrace_agent_{next(_numbers)}"
        self._sources: set[Path] = set()
        spec = ModuleSpec(self._name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[self._name] = module_from_spec(spec)
        invalidate_caches()

    def agent(self) -> Agent:
        """That of `agent.py`, or else one that says nothing."""
        if (path := files.find(self._folder, files.CODE)) is None:
            return Agent()
        agent = self._import(path).get("agent")
        if not isinstance(agent, Agent):
            raise SetupError(f"{path} must set `agent = headrace.Agent(...)`. Add that, or rename the file.")
        return agent

    def tools(self, folder: Path) -> list[Callable[..., Any]]:
        sources = sorted(path for path in folder.rglob("*.py") if not path.name.startswith("."))
        self._sources.update(sources)
        modules = [self._import(path) for path in sources if path.parent == folder and not path.name.startswith("_")]
        return [value for module in modules for value in module.values() if is_tool(value)]

    def listing(self) -> list[str]:
        """A line for each file among the tools, and for each other one that has been imported."""
        paths = self.sources()
        return sorted(f"{path.relative_to(self._folder).as_posix().lower()} {_source_hash(path)}" for path in paths)

    def sources(self) -> set[Path]:
        modules = [module for name, module in list(sys.modules.items()) if name.startswith(f"{self._name}.")]
        return self._sources | {Path(path) for module in modules if (path := getattr(module, "__file__", None))}

    def _import(self, path: Path) -> dict[str, Any]:
        if path.suffix != ".py":
            raise SetupError(f"{path} cannot be imported. End its name in `.py`, in lower case.")
        try:
            return vars(import_module(".".join((self._name, *path.relative_to(self._folder).with_suffix("").parts))))
        except (Exception, SystemExit) as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            where = f"{path}, line {lines[-1]}" if lines else str(path)
            if isinstance(error, HeadraceError):
                raise SetupError(f"{where}: {error}") from None
            hint = ""
            if isinstance(error, ModuleNotFoundError) and error.name:
                beside = path.parent / error.name.partition(".")[0]
                if beside.is_dir() or beside.with_suffix(".py").exists():
                    hint = f" Import what is beside it with `from . import {beside.name}`."
            raise SetupError(f"{where} cannot be imported: {type(error).__name__}: {error}.{hint}") from None


def code_hash(listing: Iterable[str], parts: Iterable[tuple[str, object]]) -> str:
    """`parts` are the functions and objects that the host uses, each with its job. They may come from any file."""
    hashes: dict[str, str] = {}

    def origin(part: Any) -> str:
        while isinstance(part := inspect.unwrap(part), partial):
            part = part.func
        if (code := getattr(part, "__code__", None)) is None:
            methods = [method for _, method in inspect.getmembers(type(part), inspect.isfunction)]
            return " ".join((type(part).__qualname__, *map(origin, methods)))
        path = code.co_filename
        if path not in hashes and Path(path).is_file():
            hashes[path] = _source_hash(Path(path))
        return f"{code.co_qualname} {code.co_firstlineno} {hashes.get(path) or ids.digest(marshal.dumps(code, 2))}"

    return ids.key("\n".join([*listing, *(f"{job} {origin(part)}" for job, part in parts)]))[:16]


def _source_hash(path: Path) -> str:
    """The same for a file saved with CRLF or a BOM, as the code is."""
    try:
        return ids.digest(b"\n".join(path.read_bytes().removeprefix(BOM_UTF8).splitlines()))
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from None
