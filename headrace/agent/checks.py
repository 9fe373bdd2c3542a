"""The combinations of options that cannot work, or in which one would do nothing."""

import inspect
import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from msgspec import to_builtins

from headrace.agent import schedules
from headrace.agent.builtin import child_spec
from headrace.agent.definition import CALLBACKS
from headrace.agent.loaded import LoadedAgent
from headrace.agent.settings import WORKFLOWS
from headrace.config.diagnostics import closest
from headrace.config.masking import stored_secrets
from headrace.messages.base import encode
from headrace.messages.behaviour import Rule, StopWhen
from headrace.messages.config import Config
from headrace.messages.mcp import may_name, prefixes, undotted
from headrace.messages.output import schema_problem

_FOR_A_MODEL = ("temperature", "max_tokens", "provider_options", "tool_order")
_FOR_A_PROMPT = ("system_prompt", "memory", "skills", "tool_choice")
_FOR_STEPS = (
    *("tools", "active_tools", "code_execution", "tool_failure", "stop_when"),
    *("loop", "prepare_step", "on_step_end", "on_complete", "repair", "self_review", "web_search"),
)
_UNUSED = {
    "loop": ("model", "fallback_models", *_FOR_A_MODEL, *_FOR_A_PROMPT),
    "pipeline": (*_FOR_A_MODEL, *_FOR_A_PROMPT, *_FOR_STEPS),
    "parallel": (*_FOR_A_MODEL, *_FOR_A_PROMPT, *_FOR_STEPS, "output", "output_schema"),
    "route": (*_FOR_A_PROMPT, *_FOR_STEPS),
    "choose": _FOR_A_MODEL,
}
"""With the option on the left, those on the right would be ignored."""
_ARGUMENTS = {"on_step_end": ("step",), "on_complete": ("answer",), "repair": ("call", "error")}


def problems(agent: LoadedAgent, named: frozenset[str], authored: Config, shared: list[Rule]) -> Iterator[str]:
    """`named` are the options that the author gave, and `authored` the settings before a test's model came in.

    `shared` are the rules for all of the user's agents, which may be about tools that this one lacks.
    """
    config = agent.revision.config
    tools = [tool.name for tool in agent.revision.tools]
    yield from stored_secrets(to_builtins(config))
    yield from _exclusive(agent, named)
    for option in WORKFLOWS:
        names = getattr(config, option)
        for name in names:
            if name not in agent.revision.children:
                yield f"`{option}` names {name!r}, which is not among `agents`. Add agents/{name}/, or give an Agent."
            if option != "pipeline" and names.count(name) > 1:
                yield f"`{option}` names {name!r} twice. Remove one."
    if conflict := config.conflict(tools, prefixes(config.mcp.servers)):
        yield conflict
    if config.output_schema is not None and (problem := schema_problem(config.output_schema)):
        yield problem
    if config.stop_when:
        yield from _stops(config.stop_when, agent, tools)
    for rule in config.approval.require:
        rule = Rule(rule) if isinstance(rule, str) else rule
        yield from _gate(rule, agent, rule in shared)
    if config.code_execution == "anthropic":
        yield from _not_anthropic(authored, agent)
    if config.web_search.provider == "searxng" and not config.web_search.base_url:
        yield "SearXNG has no address of its own. Set `base_url` under [web_search]."
    yield from schedules.problems(config, agent.preparers)
    yield from _signatures(agent)


def _exclusive(agent: LoadedAgent, named: frozenset[str]) -> Iterator[str]:
    config, default = agent.revision.config, Config()
    used = {n for n in named if n not in Config.__struct_fields__ or getattr(config, n) != getattr(default, n)}
    if len(workflows := [name for name in WORKFLOWS if name in used]) > 1:
        yield "Both `{}` and `{}` are set. Keep one, and make the other a child agent.".format(*workflows)
    if "choose" in used and "route" not in used:
        yield "`choose` needs `route`, which lists the agents to choose from. Add it."
    for option, unused in _UNUSED.items():
        for other in unused:
            if option in used and other in used:
                yield f"`{option}` cannot be combined with `{other}`, which would have no effect. Remove one of them."


def _stops(condition: StopWhen, agent: LoadedAgent, tools: list[str]) -> Iterator[str]:
    for part in condition.any or condition.all or ():
        yield from _stops(part, agent, tools)
    later = prefixes(agent.revision.config.mcp.servers)
    if condition.tool_result and condition.tool_result not in tools and not condition.tool_result.startswith(later):
        yield (
            f"`stop_when` has the `tool_result` {condition.tool_result!r}, which is not a tool. "
            f"The tools are: {', '.join(tools)}."
        )
    if condition.custom and condition.custom not in agent.stops:
        yield f"`stop_when` has `custom` = {condition.custom!r} and no function. Give the function itself, in agent.py."


def _gate(rule: Rule, agent: LoadedAgent, shared: bool) -> Iterator[str]:
    """A parent's rules hold for its children too."""
    specs = [spec for each in agent.tree() for spec in each.revision.tools]
    configs = [each.revision.config for each in agent.tree()]
    specs += [child_spec(stage, "") for config in configs for stage in config.pipeline + config.parallel]
    matching = [spec for spec in specs if fnmatchcase(spec.name, rule.tool)]
    later = prefixes(name for each in agent.tree() for name in each.revision.config.mcp.servers)
    if not matching and any(may_name(rule.tool, start) for start in later):
        return  # The run checks it when the server has listed its tools.
    if not matching:
        names = sorted({spec.name for spec in specs}.union(f"{start}*" for start in later))
        close = get_close_matches(rule.tool.lower(), names, 1, 0.75 if shared else 0.6)
        if parts := re.fullmatch(r"(?i)mcp__(.+?)(__.*)", undotted(rule.tool)):
            server = closest(parts[1], (name for config in configs for name in config.mcp.servers), 0.75)
            close = [f"mcp__{server}{parts[2]}"] if server else []
        if shared and not close:
            return
        fix = f"Did you mean {close[0]!r}?" if close else f"The tools are: {', '.join(names)}."
        yield f"`approval.require` has {rule.tool!r}, which matches none of the `tools`, and so gates nothing. {fix}"
    elif not any(rule.arguments.keys() <= spec.parameters.get("properties", {}).keys() for spec in matching):
        yield (
            f"`approval.require` wants {rule.tool!r} with the `arguments` {', '.join(rule.arguments)}, and so gates "
            f"nothing: {matching[0].name} takes {', '.join(matching[0].parameters.get('properties', ())) or 'none'}."
        )
    for spec in matching:
        for name, pattern in rule.arguments.items():
            default = spec.parameters.get("properties", {}).get(name, {}).get("default")
            if default is not None and re.search(
                pattern, default if isinstance(default, str) else encode(default).decode()
            ):
                yield (
                    f"`approval.require` matches the default of `{name}`, so a call of {spec.name} that leaves it out "
                    "would pass. Remove the default, gate the whole tool, or give the tool an `approval` function."
                )


def _not_anthropic(config: Config, agent: LoadedAgent) -> Iterator[str]:
    if agent.definition.loop:
        yield '`loop` cannot be combined with `code_execution = "anthropic"`. Use "sandbox".'
    for option, names in (
        ("model", [config.model] if config.model else []),
        ("fallback_models", config.fallback_models),
    ):
        for name in names:
            model = config.models[name].model if name in config.models else name
            if not model.lower().startswith("anthropic/"):
                yield f'`code_execution = "anthropic"` needs Anthropic, and `{option}` has {model}. Use "sandbox".'


def _signatures(agent: LoadedAgent) -> Iterator[str]:
    functions = [(name, function) for name in CALLBACKS for function in agent.callbacks(name)]
    for name, function in functions + [("stop_when", function) for function in agent.stops.values()]:
        arguments = ("scope", *_ARGUMENTS.get(name, ()))
        if not _takes(function, len(arguments)):
            yield f"`{name}` must be a function that takes ({', '.join(arguments)})."
    for name, function in agent.preparers.items():
        if not _takes(function, 1):
            yield f"The schedule {name}: `prepare` must be a function that takes (occasion)."
    store = agent.definition.memory
    if not (isinstance(store, str) or all(callable(getattr(store, name, None)) for name in ("remember", "recall"))):
        yield '`memory` must be "off", "person", "shared", or an object with `remember` and `recall`.'


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature.
        pass
    return True
