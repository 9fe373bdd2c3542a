"""The executor's MCP servers, each in the sandbox of the run that uses it."""

from headrace.actors.executor.link import Link
from headrace.actors.executor.stdio import has_secrets, in_sandbox
from headrace.actors.mcp.sessions import Sessions
from headrace.actors.site import Options
from headrace.messages.entries import CallTool, Returned
from headrace.sandbox_agents.wire import Spec


class Servers:
    def __init__(self, options: Options, link: Link, home: str) -> None:
        sections = [
            options.mcp,
            *(each.revision.config.mcp for each in (options.agent.tree() if options.agent else ())),
        ]
        self._own = [server for section in sections for server in section.in_use().values()]
        self._link = link
        self._home = home
        self._sessions = Sessions()

    async def perform(self, run: str, order: CallTool, spec: Spec) -> Returned:
        assert order.mcp and order.mcp.program
        name, server = order.mcp.server, order.mcp.program
        # Or else whoever can publish an agent could read this process's variables.
        if has_secrets(server) and server not in self._own:
            refusal = (
                f"The MCP server {name} is not available: its `env` has a ${{VAR}}, and the executor's own settings "
                "do not have this server. Start the executor again, with --agent."
            )
            return Returned(order.call, refusal, True, home=self._home)
        return await self._sessions.perform(run, order, in_sandbox(self._link, run, spec, name, server), self._home)

    async def aclose(self) -> None:
        await self._sessions.aclose()
