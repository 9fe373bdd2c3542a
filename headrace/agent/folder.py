"""From an agent's folder, or an `Agent`, to its revision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import convert, structs

from headrace import ids
from headrace.agent import builtin, checks, files, settings
from headrace.agent.code import code_hash
from headrace.agent.code_execution import RUN_PYTHON
from headrace.agent.definition import CALLBACKS, Agent
from headrace.agent.hook_checks import idle_hooks
from headrace.agent.hook_scripts import with_scripts
from headrace.agent.loaded import LoadedAgent as LoadedAgent
from headrace.agent.offered import built_in_specs
from headrace.agent.reviewer import reviewer
from headrace.agent.settings import with_backend as with_backend
from headrace.agent.sheets import as_agent, in_same_workspace, only_reads
from headrace.agent.source import Source, read_child, read_settings, read_source
from headrace.agent.tools import Tool, describe
from headrace.config.diagnostics import Diagnostic, warn_once
from headrace.errors import SetupError, UsageError
from headrace.messages.autonomy import REVIEWER
from headrace.messages.base import FORMAT, encode
from headrace.messages.behaviour import Rule
from headrace.messages.config import Config, Endpoint
from headrace.messages.hooks import Http
from headrace.messages.revision import Revision, ToolSpec

MAX_DEPTH = 8
"""Of agents within agents."""
_MAX_NAME_CHARS = 64


@dataclass(frozen=True, slots=True)
class _Place:
    """What an agent gets from the command line and from the agents above it."""

    model: str | Endpoint | None
    sandbox: str | None
    path: tuple[str, ...] = ()
    parent: Config | None = None
    runtime_context: Any = None
    autonomy: str | None = None
    """Only for the agent at the top. The run logic keeps each child as strict as its parent."""


def load_agent(
    agent: Agent | Path | str | None = None,
    *,
    model: str | Endpoint | None = None,
    sandbox: str | None = None,
    autonomy: str | None = None,
    shared: bool = True,
) -> LoadedAgent:
    """Read a folder and import its code, or take an `Agent`. With neither, this is the built-in general agent.

    `model` and `sandbox` override those of every agent in the tree. Without `shared`, nothing comes from the home
    folder, from variables or from `.env`. The process's environment is never changed.
    """
    settings.with_backend(Config(), sandbox)
    place = _Place(model, sandbox, autonomy=autonomy)
    loaded = _load(read_source(Path(agent) if isinstance(agent, str) else agent, shared=shared), place)[1]
    for each in loaded.tree():
        for diagnostic in each.diagnostics:
            warn_once(diagnostic)
    return loaded


def read_config(folder: Path | None) -> Config:
    """The settings that a folder's agent gets. This imports `agent.py`, which may hold some, and no tools."""
    source = read_settings(folder, shared=True)
    for diagnostic in source.diagnostics:
        warn_once(diagnostic)
    with _about(source):
        return settings.combine(source.layers, source.agent).config


def _load(source: Source, place: _Place) -> tuple[str, LoadedAgent]:
    """The agent, and the name by which its parent knows it."""
    agent = source.agent
    with _about(source):
        given = settings.combine(source.layers, agent)
        if len(place.path) == MAX_DEPTH:
            raise SetupError(f"Agents are nested deeper than the limit of {MAX_DEPTH}. Is one its own child?")
        if place.parent and "pools" in given.named:
            raise SetupError("A child agent works in the `pools` of its parent. Remove its own.")
        if place.parent and given.config.schedules:
            raise SetupError("A child agent works only when its parent calls it. Move its `schedules` to the parent.")
        if not isinstance(agent.instructions, str | None):
            raise SetupError("`instructions` must be text. For a function, use `system_prompt`.")
        tools = _tools([*source.tools, *settings.listed(agent, "tools")])
        inline = _inline_children(agent)
        given, scripts, unread = with_scripts(given, source.folder)
        authored = settings.inherited(given, place.parent) if place.parent else given.config

    config = settings.with_backend(settings.with_model(authored, place.model), place.sandbox)
    config = settings.with_autonomy(config, place.autonomy)
    path = (*place.path, files.agent_name(source.folder, config))
    context = place.runtime_context if agent.runtime_context is None else agent.runtime_context
    below = replace(place, path=path, parent=authored, runtime_context=context, autonomy=None)
    sources = [*map(read_child, source.children), *(Source(child, listing=source.listing) for child in inline)]
    children = [_load(child, below) for child in sources]
    with _about(source):
        from_sheets, diagnostics = _sheet_agents(source, config, tools, children)
    children += [_load(Source(child, listing=source.listing), below) for child in from_sheets]
    config = settings.handed_on(config, given.named)
    reviewers = [_load(Source(reviewer()), below)] if config.self_review != "off" else []

    with _about(source):
        if reviewers and REVIEWER in dict(children):
            raise SetupError(f"`self_review` adds a child agent called {REVIEWER}. Rename yours.")
        specs = _specs(source, config, tools, children)
        beside = {child.name: only_reads(child) for child in from_sheets}
        specs += tuple(builtin.child_spec(name, "") for name in beside if name in config.pipeline + config.parallel)
        specs = tuple(in_same_workspace(spec, beside[spec.name]) if spec.name in beside else spec for spec in specs)
        children += reviewers
        scripts += [script for _, child in children for script in child.scripts]
        revision = Revision(
            FORMAT,
            _full_name(path),
            "\n\n".join(((source.instructions or agent.instructions or "").strip(), *source.briefing)).strip(),
            config,
            specs,
            seed=ids.digest(source.seed) if source.seed else None,
            skill_files=ids.digest(source.skills.archive) if source.skills.archive else None,
            skills=source.skills.skills,
            children={name: child.revision for name, child in children},
            child_ids={name: child.revision.id for name, child in children},
        )
        loaded = LoadedAgent(
            revision=revision,
            definition=agent,
            tools=tools,
            stops=given.stops,
            runtime_context=context,
            seed=source.seed,
            skill_files=source.skills.archive,
            children=tuple(child for _, child in children),
            diagnostics=(*source.diagnostics, *unread, *diagnostics),
            controls=(*source.controls, *scripts),
            scripts=tuple(scripts),
        )
        found = {"tools": tools, "skills": source.skills.skills}
        named = (given.named - found.keys()).union(option for option, value in found.items() if value)
        checked = authored if isinstance(place.model, Endpoint) else config
        for problem in checks.problems(loaded, named, checked, _shared_rules(given)):
            raise SetupError(problem)
        for problem in idle_hooks(loaded, given):
            raise SetupError(problem)
    return path[-1], _with_code(loaded, source)


@contextmanager
def _about(source: Source) -> Iterator[None]:
    try:
        yield
    except (SetupError, UsageError) as error:
        raise SetupError(f"{source.folder or f'The agent {source.agent.name or files.UNNAMED}'}: {error}") from None


def _full_name(path: tuple[str, ...]) -> str:
    """Two agents can each have a child of one name, and those must not share a daily cost cap."""
    name = "--".join(path)
    return name if len(name) <= _MAX_NAME_CHARS else f"{name[: _MAX_NAME_CHARS - 9]}-{ids.key(name)[:8]}"


def _inline_children(agent: Agent) -> list[Agent]:
    stages = [each for option in settings.WORKFLOWS for each in settings.listed(agent, option)]
    children = [*settings.listed(agent, "agents"), *(each for each in stages if isinstance(each, Agent))]
    return list({(settings.child_name(child), id(child)): child for child in children}.values())


def _sheet_agents(
    source: Source, config: Config, tools: dict[str, Tool], children: list[tuple[str, LoadedAgent]]
) -> tuple[list[Agent], list[Diagnostic]]:
    """The agent's own tools and children shadow these, and a workflow gets only those that it names."""
    agents: list[Agent] = []
    diagnostics: list[Diagnostic] = []
    if not source.sheets:
        return agents, diagnostics
    names = [spec.name for spec in _specs(source, config, tools, children)]
    stages = config.pipeline + config.parallel + config.route
    for sheet in source.sheets:
        if sheet.name in dict(children) or (stages and sheet.name not in stages):
            continue
        if sheet.name in (*names, RUN_PYTHON.name) or (sheet.name == REVIEWER and config.self_review != "off"):
            diagnostics.append(Diagnostic("error", str(sheet.path), "name", f"{sheet.name} is taken. Rename it."))
            continue
        agent, notes = as_agent(sheet, config, names, tools)
        agents.append(agent)
        diagnostics += notes
    return agents, diagnostics


def _shared_rules(given: settings.Settings) -> list[Rule]:
    rules = [each.value for each in given.values if each.key == ("approval", "require") and each.layer.name == "global"]
    return [Rule(rule) if isinstance(rule, str) else convert(rule, Rule) for rule in rules]


def _tools(functions: list[Callable[..., Any]]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for tool in map(describe, functions):
        if tools.setdefault(tool.spec.name, tool).function != tool.function:
            raise SetupError(f"There is already a tool called {tool.spec.name}. Rename one of them.")
    return tools


def _specs(
    source: Source, config: Config, tools: dict[str, Tool], children: list[tuple[str, LoadedAgent]]
) -> tuple[ToolSpec, ...]:
    specs = built_in_specs(config, skills=bool(source.skills.skills))
    specs += [tool.spec for tool in tools.values()]
    specs += [builtin.child_spec(name, child.revision.config.description) for name, child in children]
    names = [spec.name for spec in specs]
    for name in names:
        if names.count(name) > 1 or (name == RUN_PYTHON.name and config.code_execution != "sandbox"):
            raise SetupError(f"There is already a tool called {name}. Rename your tool or child agent.")
    return tuple(spec for spec in specs if spec.name not in config.pipeline + config.parallel)


def _with_code(agent: LoadedAgent, source: Source) -> LoadedAgent:
    """Say in the revision what the host has to do, if anything, and with which code."""
    revision, memory = agent.revision, agent.revision.config.memory
    parts: list[tuple[str, object]] = [(name, each) for name in CALLBACKS for each in agent.callbacks(name)]
    parts += [("stop", function) for function in agent.stops.values()]
    parts += [("recall", agent.definition.memory)] if memory != "off" else ()
    callbacks = tuple(dict.fromkeys(name for name, _ in parts))
    parts += [(f"tool {name}", tool.function) for name, tool in agent.tools.items()]
    parts += [(f"approval {name}", tool.predicate) for name, tool in agent.tools.items() if tool.predicate]
    parts += [(f"prepare {name}", function) for name, function in agent.preparers.items()]
    remote = {name: server for name, server in revision.config.mcp.in_use().items() if server.transport == "http"}
    parts += [(f"mcp {encode(remote).decode()}", None)] if remote else ()
    search = revision.config.web_search
    parts += [(f"web_search {encode(search).decode()}", None)] if search.provider else ()
    posts = [hook.action for hook in revision.config.hooks if hook.enabled and isinstance(hook.action, Http)]
    parts += [(f"hooks {encode(posts).decode()}", None)] if posts else ()
    code = code_hash([revision.name, memory, *source.listing], parts) if parts else None
    return replace(agent, revision=structs.replace(revision, code=code, callbacks=callbacks))
