"""What an author wrote about one agent, read and not yet checked."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from headrace.agent import builtin, files, seed
from headrace.agent.code import Package
from headrace.agent.code_execution import RUN_PYTHON
from headrace.agent.definition import Agent
from headrace.agent.offered import built_in_specs
from headrace.agent.resources import Resources
from headrace.agent.settings import WORKFLOWS, child_name, combine, listed
from headrace.agent.sheets import Sheet
from headrace.agent.skills import Found, LoadedSkills, bundle, read_skills
from headrace.agent.tools import describe
from headrace.config import layers, project
from headrace.config.diagnostics import Diagnostic, about, closest, refuse_fatal
from headrace.config.layers import Layers
from headrace.errors import SetupError, UsageError


@dataclass(frozen=True, slots=True)
class Source:
    agent: Agent
    folder: Path | None = None
    layers: Layers = field(default_factory=lambda: layers.folder_only(None))
    instructions: str | None = None
    tools: tuple[Callable[..., Any], ...] = ()
    """Those found in folders."""
    listing: tuple[str, ...] = ()
    """The Python files, each with its hash."""
    seed: bytes | None = None
    skills: LoadedSkills = field(default_factory=LoadedSkills)
    children: tuple[Path, ...] = ()
    sheets: tuple[Sheet, ...] = ()
    briefing: tuple[str, ...] = ()
    """What follows the instructions."""
    diagnostics: tuple[Diagnostic, ...] = ()
    controls: tuple[str, ...] = ()


def read_settings(given: Agent | Path | None, *, shared: bool) -> Source:
    """This imports `agent.py` and no tools. Without `shared`, the home folder and the environment do not count."""
    return _settings(given, shared)[0]


def read_source(given: Agent | Path | None, *, shared: bool) -> Source:
    """This imports the folder's code."""
    source, package = _settings(given, shared)
    folder = source.folder
    own: list[Found] = []
    if folder and package:
        source = _with_own_files(source, folder, package)
        own = read_skills(bundled) if (bundled := files.find_folder(folder, "skills")) else []
    for found in own:
        source = _with_tools_of(found, source)

    resources = Resources(folder, shared)
    prompted = not source.agent.given.union(source.layers.project.table) & {*WORKFLOWS, "loop"}
    for found in resources.skills(own, built_in=not (package or isinstance(given, Agent))) if prompted else ():
        try:
            extended = _with_tools_of(found, source)
            _refuse_clashes(source, extended.tools[len(source.tools) :])
            source = extended
            own.append(found)
        except (SetupError, UsageError) as error:
            resources.diagnostics.append(about(found.entry, SetupError(str(error))))
    return replace(
        source,
        skills=bundle(own),
        sheets=tuple(resources.agents()),
        briefing=tuple(resources.briefing()) if prompted else (),
        diagnostics=(*source.diagnostics, *resources.diagnostics),
        controls=tuple(project.controls(folder, package.sources() if package else None)) if folder else (),
    )


def read_child(folder: Path) -> Source:
    if not files.is_agent(folder, layers.folder_only(folder)):
        raise files.not_an_agent(folder)
    return read_source(folder, shared=False)


def _settings(given: Agent | Path | None, shared: bool) -> tuple[Source, Package | None]:
    """There is a package if the folder has an agent of its own."""
    folder = files.checked_folder(given) if isinstance(given, Path) else None
    found = layers.read_layers(folder) if shared else layers.folder_only(folder)
    refuse_fatal(found.diagnostics)
    source = Source(Agent(), folder, found, diagnostics=tuple(found.diagnostics))
    if isinstance(given, Agent):
        return replace(source, agent=given), None
    if folder and files.is_agent(folder, found):
        package = Package(folder)
        return replace(source, agent=package.agent()), package
    if folder and _seems_an_agent(folder):
        raise files.not_an_agent(folder)
    name = None if "name" in found.project.table else builtin.GENERAL_NAME
    return replace(source, agent=Agent(name=name, instructions=builtin.GENERAL_INSTRUCTIONS)), None


def _seems_an_agent(folder: Path) -> bool:
    """The built-in agent must not run in place of one whose instructions were misnamed or forgotten."""
    names = [path.name for path in folder.iterdir() if path.is_file()]
    tools = (path.read_bytes() for path in folder.glob("tools/*.py") if path.is_file())
    return bool(closest(files.INSTRUCTIONS, names, 0.9)) or any(b"@headrace.tool" in source for source in tools)


def _with_own_files(source: Source, folder: Path, package: Package) -> Source:
    instructions = None
    if path := files.find(folder, files.INSTRUCTIONS):
        if source.agent.instructions is not None:
            raise SetupError(f"{folder} has both {files.INSTRUCTIONS} and `instructions` in {files.CODE}. Keep one.")
        instructions = files.read_text(path)
    tools, context, children = (files.find_folder(folder, name) for name in ("tools", "context", "agents"))
    entries = sorted(children.iterdir()) if children else []
    return replace(
        source,
        instructions=instructions,
        tools=tuple(package.tools(tools)) if tools else (),
        listing=tuple(package.listing()),
        seed=seed.pack(context.resolve()) if context else None,
        children=tuple(path for path in entries if path.is_dir() and not path.name.startswith((".", "_"))),
    )


def _refuse_clashes(source: Source, added: tuple[Callable[..., Any], ...]) -> None:
    """A shared skill gives way to whatever the agent has already."""
    if not added:
        return
    taken = {
        spec.name for spec in (RUN_PYTHON, *built_in_specs(combine(source.layers, source.agent).config, skills=True))
    }
    taken.update(map(child_name, listed(source.agent, "agents")))
    for child in source.children:
        taken.add(layers.folder_only(child).project.table.get("name") or files.as_name(child.name))
    tools = {tool.spec.name: tool.function for tool in map(describe, (*source.tools, *listed(source.agent, "tools")))}
    for tool in map(describe, added):
        if tool.spec.name in taken or tools.setdefault(tool.spec.name, tool.function) != tool.function:
            raise SetupError(f"There is already a tool called {tool.spec.name}. Rename this skill's.")


def _with_tools_of(skill: Found, source: Source) -> Source:
    if skill.tools is None:
        return source
    package = Package(skill.tools)
    tools = package.tools(skill.tools)
    return replace(source, tools=(*source.tools, *tools), listing=(*source.listing, *package.listing()))
