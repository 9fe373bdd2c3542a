"""A hook that can veto and can never fire would let through the very calls that it was written for."""

from collections.abc import Iterator

from headrace.agent.loaded import LoadedAgent
from headrace.agent.settings import Settings
from headrace.config.diagnostics import closest
from headrace.messages.hooks import Hook
from headrace.messages.mcp import may_name, prefixes
from headrace.run import matchers


def idle_hooks(agent: LoadedAgent, given: Settings) -> Iterator[str]:
    """Of the agent's own hooks, which hold for its children too."""
    for hook in given.config.hooks:
        if hook.enabled and hook.vetoes and (why := _idle(hook, agent, given.layer_of(hook).name == "global")):
            yield f"The hook {hook.name} can never fire, and so guards nothing: {why}"


def _idle(hook: Hook, agent: LoadedAgent, shared: bool) -> str | None:
    """A `shared` hook is for all of the user's agents, and may be about a tool that this one lacks."""
    revisions = [each.revision for each in agent.tree()]
    names = {name for each in revisions for name in (*(spec.name for spec in each.tools), *each.children)}
    if any(matchers.for_tool([hook], name) for name in names):
        return None
    glob = hook.matcher.tool or "*"
    if hook.event == "PreBash" and hook.matcher.path:
        return "a command has no `path`. Remove that from `matcher`."
    if hook.event != "PreToolUse" or hook.matcher.path:
        own = {"PreBash": ("bash",), "PreFileWrite": matchers.WRITING_TOOLS}.get(str(hook.event), matchers.FILE_TOOLS)
        return f"its `event` and `matcher` are only for {', '.join(own)}, and `tool` is {glob!r}. Change one of them."
    later = prefixes(name for each in revisions for name in each.config.mcp.servers)
    if any(may_name(each, start.lower()) for each in matchers.spellings(glob) for start in later):
        return None  # The run checks it when the server has listed its tools.
    known = sorted(names.union(f"{start}*" for start in later))
    close = closest(glob, names, 0.75) if shared else closest(glob, known, 0.6)
    if shared and not close:
        return None
    fix = f"Did you mean {close!r}?" if close else f"The tools are: {', '.join(known)}."
    return f"`matcher.tool` is {glob!r}, which matches no tool. {fix}"
