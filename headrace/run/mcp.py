"""Learning the tools of MCP servers, which a revision cannot know, and adding them to a turn's plan."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from msgspec import structs

from headrace import ids
from headrace.messages.autonomy import Risk
from headrace.messages.base import encode
from headrace.messages.behaviour import Behaviour, Rule
from headrace.messages.entries import CallTool, Returned
from headrace.messages.mcp import McpCall, McpServer, McpTool, prefix, undotted
from headrace.messages.revision import Plan, Route, ToolSpec
from headrace.run import matchers
from headrace.run.calls import perform, together
from headrace.run.files import workspace_now
from headrace.run.placement import executor_target, find_home
from headrace.run.state import Flow, Run, Turn

MAX_NAME_CHARS = 64
RETRY_SECS = 60
"""Within a turn, how long a server that did not answer is left alone."""
NOTE = "mcp"


def refresh(run: Run, turn: Turn) -> Flow[None]:
    """Before a step. Every server is asked once a turn, and again after a move."""
    known = turn.mcp
    if turn.plan is not known.plan:
        turn.notes.pop(NOTE, None)
    while turn.plan.mcp and not turn.ending:
        plan = turn.plan
        if plan is not known.plan:
            known.errors.clear()
            names = list(plan.mcp)
        elif known.errors and run.now - known.asked_at >= RETRY_SECS:
            names = list(known.errors)
        else:
            return
        if sum(plan.mcp[name].transport == "stdio" for name in names) > 1:
            yield from find_home(run, turn)
        yield from together(turn, [_list(run, turn, plan, name) for name in names])
        if turn.plan is plan:
            known.asked_at = run.now
            _offer(run, turn)


def target(turn: Turn, tool: str) -> McpCall | None:
    return turn.mcp.calls.get(tool) if turn.plan is turn.mcp.plan else None


def digest(tools: tuple[McpTool, ...]) -> str:
    return ids.digest(encode(tools))[:16]


def tool_name(server: str, tool: str) -> str:
    """One that every provider accepts. If it had to be changed, a hash keeps it apart from others."""
    name = prefix(server) + tool
    fit = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return name if fit == name and len(name) <= MAX_NAME_CHARS else f"{fit[: MAX_NAME_CHARS - 9]}_{ids.key(name)[:8]}"


def route(server: McpServer) -> Route:
    """By the operator's word. What a server says of its own tools counts for nothing."""
    declared = set(server.capabilities)
    risk: Risk = "destructive" if "irreversible" in declared else "low" if declared == {"read"} else "high"
    beside = server.batching == "path_scoped" and declared == {"read"}
    return Route("executor" if server.transport == "stdio" else "host", reads_only=beside, risk=risk)


def idle_rule(behaviour: Behaviour, server: str, tools: Collection[McpTool]) -> str | None:
    """A misspelt rule would let through the very calls that it was written for."""
    if idle := _idle(behaviour, server, tools):
        return (
            f"The tools of the MCP server {server} are withheld: {idle} that fits none of them. "
            f"Correct it. They are: {', '.join(tool_name(server, tool.name) for tool in tools)}."
        )
    return None


def _idle(behaviour: Behaviour, server: str, tools: Collection[McpTool]) -> str | None:
    for each in behaviour.approval.require:
        rule = Rule(each) if isinstance(each, str) else each
        glob = undotted(rule.tool)
        if glob.startswith(prefix(server)) and not any(
            fnmatchcase(tool_name(server, tool.name), glob)
            and all(name in (tool.parameters.get("properties") or ()) for name in rule.arguments)
            for tool in tools
        ):
            return f"`approval.require` has a rule for {rule.tool!r}"
    for hook in behaviour.hooks:
        if (
            hook.enabled
            and hook.vetoes
            and matchers.only_for(hook, server)
            and not any(
                matchers.for_tool([hook], tool_name(server, tool.name), McpCall(server, tool.name)) for tool in tools
            )
        ):
            return f"the hook {hook.name} has a matcher for {hook.matcher.tool!r}"
    return None


def _call(plan: Plan, name: str, tool: str | None, known: str = "") -> McpCall:
    server = plan.mcp[name]
    return McpCall(name, tool, server if server.transport == "stdio" else None, known)


def _list(run: Run, turn: Turn, plan: Plan, name: str) -> Flow[None]:
    call = run.next_id()
    asked = _call(plan, name, None, digest(run.mcp_tools[name]) if name in run.mcp_tools else "")

    def order(lane: int, after: int) -> CallTool:
        workspace = workspace_now(run, turn) if asked.program else None
        return CallTool(call, lane, after, True, tool=f"mcp__{name}", arguments={}, workspace=workspace, mcp=asked)

    if asked.program:
        outcome, _ = yield from perform(run, turn, "executor", (yield from executor_target(run, turn)), order)
    else:
        outcome, _ = yield from perform(run, turn, "host", str(turn.plan.code), order)
    if not isinstance(outcome, Returned):
        turn.mcp.errors[name] = f"The MCP server {name} is not available."
    elif outcome.is_error:
        turn.mcp.errors[name] = outcome.text
    else:
        turn.mcp.errors.pop(name, None)
        if outcome.tools is not None:
            run.mcp_tools[name] = outcome.tools


def _offer(run: Run, turn: Turn) -> None:
    plan, known = turn.plan, turn.mcp
    routes = {name: each for name, each in plan.routes.items() if target(turn, name) is None}
    known.specs, known.calls, problems = {}, {}, []
    for name, server in plan.mcp.items():
        tools = {tool_name(name, tool.name): tool for tool in run.mcp_tools.get(name, ())}
        taken = next((each for each in tools if each in routes), None)
        clash = taken and f"The tools of the MCP server {name} are withheld: there is already a tool {taken}."
        if problem := known.errors.get(name) or clash or idle_rule(plan.behaviour, name, tools.values()):
            problems.append(problem)
            continue
        for full, tool in tools.items():
            routes[full] = route(server)
            known.specs[full] = ToolSpec(full, tool.description, tool.parameters, routes[full])
            known.calls[full] = _call(plan, name, tool.name)
    turn.plan = known.plan = structs.replace(plan, routes=routes)
    turn.notes[NOTE] = "\n".join(problems)
