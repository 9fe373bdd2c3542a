"""`mcp login` and `mcp logout`."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from headrace.cli import output
from headrace.cli.command import Target, command
from headrace.errors import UsageError

if TYPE_CHECKING:
    from headrace.messages.mcp import McpServer

app = typer.Typer(help="Log in to MCP servers that use OAuth.", no_args_is_help=True, rich_markup_mode=None)

Name = Annotated[str, Argument(metavar="NAME", help="As in [mcp.servers.NAME].")]


@command(app)
async def login(target: Target, name: Name) -> None:
    """Authorise this host in a browser, and keep the tokens."""
    server = _server(target, name)
    from headrace.actors.mcp.oauth import log_in

    await log_in(name, server)
    _report(target, name, logged_in=True)


@command(app)
async def logout(target: Target, name: Name) -> None:
    """Delete a server's tokens, and revoke them where that is possible."""
    server = _server(target, name)
    from headrace.actors.mcp.oauth import log_out

    await log_out(server)
    _report(target, name, logged_in=False)


def _server(target: Target, name: str) -> "McpServer":
    from headrace.agent.folder import load_agent

    agents = load_agent(target.agent).tree()
    servers = {key: each for agent in agents for key, each in agent.revision.config.mcp.servers.items() if each.url}
    if name not in servers:
        raise UsageError(f"There is no MCP server {name!r} over HTTP. There are: {', '.join(servers) or 'none'}.")
    if servers[name].oauth_client_secret or "authorization" in map(str.lower, servers[name].headers):
        raise UsageError(f"{name} has credentials in its settings, which are used in place of a login. Remove them.")
    return servers[name]


def _report(target: Target, name: str, *, logged_in: bool) -> None:
    if target.json:
        output.json({"server": name, "logged_in": logged_in})
    else:
        output.line(f"Logged in to {name}." if logged_in else f"Logged out of {name}.")
