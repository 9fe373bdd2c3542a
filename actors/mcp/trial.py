"""For `headrace doctor`: connect to a server as a run would, and list its tools."""

from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from headrace.actors.executor.folders import Folders
from headrace.actors.executor.link import Link
from headrace.actors.executor.specs import Specs
from headrace.actors.executor.stdio import in_sandbox
from headrace.actors.mcp.remote import over_http
from headrace.actors.mcp.sessions import Sessions
from headrace.agent.loaded import LoadedAgent
from headrace.errors import SetupError
from headrace.run.mcp import idle_rule, tool_name

_RUN = "trial"


async def try_server(agent: LoadedAgent, name: str) -> str:
    config = agent.revision.config
    server = config.mcp.servers[name]
    async with AsyncExitStack() as stack:
        if server.transport == "http":
            endpoint = over_http(name, server)
        else:
            folders = Folders(Path(stack.enter_context(TemporaryDirectory(prefix="headrace-doctor-"))).resolve())
            folders.open()
            folders.make_workspace(_RUN, agent.seed)
            folders.make_private(_RUN, as_user=False)
            stack.callback((specs := Specs(config.sandbox, folders, None)).close)
            spec = specs.spec(_RUN, specs.policy(config.sandbox), in_place=False)
            stack.push_async_callback((link := Link()).close)
            endpoint = in_sandbox(link, _RUN, spec, name, server)
        stack.push_async_callback((sessions := Sessions()).aclose)
        tools = await sessions.tools(_RUN, endpoint)
    if problem := idle_rule(config, name, tools):
        raise SetupError(problem)
    return ", ".join(tool_name(name, tool.name) for tool in tools) or "It offers no tools."
