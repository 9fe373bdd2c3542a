"""`[mcp]`, and what a server offers."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from msgspec import Meta

from headrace.messages.base import Data

MAX_SERVERS = 16

Capability = Literal["read", "write", "network", "shell", "untrusted_output", "irreversible"]
ServerName = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_-]{0,31}\Z")]
_Text = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
_Variable = Annotated[str, Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z")]

_KEYS = {
    "stdio": ("command", "args", "env", "cwd"),
    "http": ("url", "headers", "oauth_client_id", "oauth_client_secret", "oauth_issuer", "oauth_scopes"),
}


class McpServer(Data, frozen=True, forbid_unknown_fields=True):
    """`[mcp.servers.NAME]`"""

    transport: Literal["stdio", "http"] = "stdio"
    """`stdio` starts a program in the sandbox. `http` calls a streamable HTTP server from the host."""
    command: _Text = ""
    """For `stdio`: the program, by its path or by its name on the sandbox's `PATH`."""
    args: tuple[_Text, ...] = ()
    """For `stdio`: its arguments, which no shell reads."""
    env: dict[_Variable, _Text] = {}
    """For `stdio`: further variables. `${VAR}` is resolved on the executor."""
    cwd: _Text = ""
    """For `stdio`: where it starts. Unset, that is the run's workspace."""
    url: str = ""
    """For `http`: the server's endpoint. It may hold `${VAR}`."""
    headers: dict[str, str] = {}
    """For `http`: sent with each request. `${VAR}` is resolved on the host."""
    oauth_client_id: str = ""
    """For `http`: the client that the authorisation server knows. Unset, `headrace mcp login` registers one."""
    oauth_client_secret: str = ""
    """For `http`: a `${VAR}`. With it, tokens come from the client credentials grant, and nobody logs in."""
    oauth_issuer: str = ""
    """For `http`: the authorisation server, and the only one that gets the secret. Unset, the server names it."""
    oauth_scopes: tuple[str, ...] = ()
    """For `http`: the scopes to ask for. Unset, those that the server names."""
    enabled: bool = True
    """Whether the server is used."""
    allow_tools: tuple[str, ...] | None = None
    """Names or globs of the server's own tools to offer. Unset or empty, all of them."""
    capabilities: tuple[Capability, ...] = ()
    """What its tools can do, which sets their risk for approvals. Undeclared, the risk is high."""
    batching: Literal["serialized", "path_scoped"] = "serialized"
    """With `path_scoped`, a reply's calls of a server that only reads run beside each other."""
    timeout_secs: Annotated[float, Meta(gt=0, le=3600)] = 30
    """For one call."""
    connect_secs: Annotated[float, Meta(gt=0, le=600)] = 10
    """For the server to start and answer, and again for its list of tools."""

    def __post_init__(self) -> None:
        for transport, keys in _KEYS.items():
            if transport != self.transport and (key := next((key for key in keys if getattr(self, key)), None)):
                raise ValueError(f'`{key}` needs `transport = "{transport}"`. Set that, or remove `{key}`')
        if not getattr(self, needed := _KEYS[self.transport][0]):
            raise ValueError(f"A server over {self.transport} needs `{needed}`")
        if self.url and not self.url.lower().startswith(("http://", "https://", "${")):
            raise ValueError("`url` must start with https:// or http://")
        if self.oauth_client_secret and not (self.oauth_client_id and self.oauth_issuer):
            raise ValueError("`oauth_client_secret` needs `oauth_client_id` and `oauth_issuer`. Add them")
        if any("${" in text for text in (self.command, self.cwd, *self.args)):
            raise ValueError("`command`, `args` and `cwd` cannot hold `${VAR}`. Pass the value in `env`")
        if self.batching == "path_scoped" and not (self.capabilities and {*self.capabilities} <= {"read", "write"}):
            raise ValueError('`batching = "path_scoped"` needs `capabilities`, and none but "read" and "write"')


class Mcp(Data, frozen=True, forbid_unknown_fields=True):
    """`[mcp]`"""

    servers: Annotated[dict[ServerName, McpServer], Meta(max_length=MAX_SERVERS)] = {}
    """Their tools are offered as `mcp__NAME__TOOL`."""

    def in_use(self) -> dict[str, McpServer]:
        return {name: server for name, server in self.servers.items() if server.enabled}


class McpTool(Data, frozen=True):
    """A tool, as its server describes it."""

    name: str
    description: str
    parameters: dict[str, Any]


class McpCall(Data, frozen=True):
    server: str
    tool: str | None = None
    """The server's own name for it. With none, the call lists the tools."""
    program: McpServer | None = None
    """For an executor: what to start. A host goes by its own settings."""
    known: str = ""
    """For a list: the digest of the one that the run has already."""


def prefix(server: str) -> str:
    return f"mcp__{server}__"


def undotted(glob: str) -> str:
    """A rule can also spell a tool as `mcp.SERVER.TOOL`."""
    return "__".join(glob.split(".", 2)) if glob.startswith("mcp.") else glob


def may_name(glob: str, start: str) -> bool:
    """Whether the glob could fit a tool of the server with this prefix."""
    head, *wild = re.split(r"[*?[]", undotted(glob))
    return head.startswith(start) or bool(wild and start.startswith(head))


def prefixes(servers: Iterable[str]) -> tuple[str, ...]:
    """How the names of their tools start. The rest is known only when they have answered."""
    return tuple(map(prefix, servers))
