"""One `Config` from `headrace.toml`, an `Agent`, a parent agent and the command line."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, get_args

import msgspec
from msgspec import structs

from headrace.agent import files, schedules
from headrace.agent.definition import Agent
from headrace.config import merging
from headrace.config.layers import Layer, Layers
from headrace.config.sifting import HOOKS, Sifted
from headrace.errors import SetupError, UsageError
from headrace.messages.autonomy import PRESETS
from headrace.messages.behaviour import StopWhen
from headrace.messages.config import Config, Endpoint
from headrace.messages.hooks import MAX_HOOKS, Hook
from headrace.messages.sandbox import Backend, SandboxPolicy
from headrace.messages.schemas import schema_of

WORKFLOWS = ("pipeline", "parallel", "route")
_FOR_STAGES = ("active_tools", "self_review")
"""A workflow takes no steps of its own, so its stages get what the layers around its own say of these."""


@dataclass(frozen=True, slots=True)
class Settings:
    config: Config
    named: frozenset[str]
    """The options that the author gave, in either place."""
    stops: dict[str, Callable[..., Any]]
    """The functions in `stop_when`, by the names that stand for them in `config`."""
    values: list[merging.Value]
    """What `config` was made from."""

    def layer_of(self, hook: Hook) -> Layer:
        return next(each.layer for each in self.values if each.key == (*HOOKS, hook.name))


def combine(layers: Layers, agent: Agent) -> Settings:
    toml = layers.project.table
    stops: dict[str, Callable[..., Any]] = {}
    given = {name: getattr(agent, name) for name in Config.__struct_fields__ if name in agent.given}
    if "stop_when" in given:
        given["stop_when"] = _condition(given["stop_when"], stops)
    if "schedules" in given:
        given["schedules"] = schedules.as_tables(listed(agent, "schedules"))
    for name in given.keys() & WORKFLOWS:
        given[name] = [child_name(each) if isinstance(each, Agent) else each for each in listed(agent, name)]
    if not isinstance(agent.memory, str):
        del given["memory"]
        if toml.get("memory") == "off":
            raise SetupError(f'`memory` is a store in {files.CODE} and "off" in {files.CONFIG}. Remove one of them.')
        toml = {"memory": "person"} | toml
    for name in given.keys() & toml.keys():
        raise SetupError(f"`{name}` is set in both {files.CONFIG} and {files.CODE}. Keep one of them.")
    if agent.output is not None:
        if "output_schema" in given | toml:
            raise SetupError("Both `output` and `output_schema` are set. Keep one of them.")
        given["output_schema"] = schema_of(agent.output)
    for name, value in given.items():
        try:
            given[name] = msgspec.to_builtins(value, enc_hook=_path_as_text)
        except (TypeError, RecursionError) as error:
            raise SetupError(f"`{name}` must be plain data: {error}.") from None
    if isinstance(agent.sandbox, SandboxPolicy) and "sandbox" in given:
        # A struct does not tell a default from a choice, and a lower layer must not loosen a choice.
        given["sandbox"] |= {key: getattr(agent.sandbox, key) for key in ("backend", "deny_network", "guard_workspace")}
    files.as_config(toml | given)
    own = (replace(layers.project, table=toml), Sifted(files.CODE, given))
    values = merging.merge(layers.with_project(*own))
    return Settings(files.as_config(merging.as_table(values)), agent.given.union(toml), stops, values)


def listed(agent: Agent, option: str) -> list[Any]:
    value = getattr(agent, option)
    if not isinstance(value, list | tuple):
        raise SetupError(f"`{option}` must be a list. Put it in brackets.")
    return list(value)


def child_name(agent: Agent) -> str:
    if not isinstance(agent, Agent) or not agent.name:
        raise SetupError("A child agent must be a `headrace.Agent` with a `name`. Give it one.")
    return agent.name


def inherited(settings: Settings, parent: Config) -> Config:
    """What a child leaves unsaid about its models, its sandbox and its people is as its parent has it."""
    names = {"model", "fallback_models", "sandbox", "human_input"} - settings.named
    if _is_workflow(parent):
        names |= set(_FOR_STAGES) - settings.named
    if "model" in settings.named:
        names.discard("fallback_models")
    # Or handing work to a child would be a way round them.
    above = [hook for hook in parent.hooks if hook.enabled and not str(hook.event).startswith("Session")]
    config = structs.replace(settings.config, hooks=(*above, *(h for h in settings.config.hooks if h not in above)))
    if len(config.hooks) > MAX_HOOKS:
        raise SetupError(f"With those of its parents it has more than the limit of {MAX_HOOKS} `hooks`. Remove some.")
    return structs.replace(config, models=parent.models | config.models, **{n: getattr(parent, n) for n in names})


def handed_on(config: Config, named: frozenset[str]) -> Config:
    """Without what a workflow only passes to its stages."""
    names = set(_FOR_STAGES) - named if _is_workflow(config) else ()
    return structs.replace(config, **{name: getattr(Config(), name) for name in names})


def _is_workflow(config: Config) -> bool:
    return any(getattr(config, option) for option in WORKFLOWS)


def with_model(config: Config, model: str | Endpoint | None) -> Config:
    if isinstance(model, Endpoint):
        return structs.replace(config, model=model.model, models=config.models | {model.model: model})
    return structs.replace(config, model=model) if model else config


def with_backend(config: Config, backend: str | None) -> Config:
    if backend is None:
        return config
    try:
        policy = msgspec.convert(msgspec.to_builtins(config.sandbox) | {"backend": backend}, type(config.sandbox))
    except msgspec.ValidationError:
        names = ", ".join(get_args(Backend))
        raise UsageError(f"There is no sandbox {backend!r}. Use one of: {names}.") from None
    return structs.replace(config, sandbox=policy)


def with_autonomy(config: Config, preset: str | None) -> Config:
    if preset is not None and preset not in PRESETS:
        raise UsageError(f"There is no autonomy {preset!r}. Use one of: {', '.join(PRESETS)}.")
    return structs.replace(config, autonomy=preset) if preset else config


def _condition(given: object, stops: dict[str, Callable[..., Any]]) -> object:
    """As TOML would have it: a list means any of its parts, and a name stands for each function."""
    if isinstance(given, StopWhen):
        given = {name: value for name, value in structs.asdict(given).items() if value}
    if isinstance(given, list | tuple):
        given = {"any": given}
    if callable(given):
        name = f"{getattr(given, '__name__', 'stop')} {len(stops) + 1}"
        stops[name] = given
        return {"custom": name}
    if not isinstance(given, Mapping):
        return given
    if len(given) == 1 and callable(given.get("custom")):
        return _condition(given["custom"], stops)
    return {
        key: [_condition(part, stops) for part in value] if isinstance(value, list | tuple) else value
        for key, value in given.items()
    }


def _path_as_text(value: object) -> str:
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"it holds a {type(value).__name__}")
