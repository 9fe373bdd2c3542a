"""An agent as it travels: a revision, and the plan that a turn takes from it."""

from typing import Any, Literal

from headrace import ids
from headrace.messages.base import Data, encode
from headrace.messages.config import Config, Limits, Pools
from headrace.messages.sandbox import SandboxPolicy


class Route(Data, frozen=True):
    """What the supervisor knows of a tool."""

    role: Literal["executor", "host"]
    reads_only: bool = False
    """Such calls may run beside each other."""
    replay_safe: bool = False
    """Such calls start again when their worker dies."""


class ToolSpec(Data, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""
    route: Route


class Workspace(Data, frozen=True):
    """The files that a run's commands work on."""

    policy: SandboxPolicy = SandboxPolicy()
    seed: str | None = None
    """The object that holds the agent's `context/` as a tar archive."""
    in_place: str | None = None
    """The user's own folder. An executor accepts only the one that it was started with."""


class Plan(Data, frozen=True):
    """All that the run logic needs of a revision, so that a journal can be folded on its own."""

    agent: str
    revision: str
    routes: dict[str, Route]
    pools: Pools = Pools()
    code: str | None = None
    limits: Limits = Limits()
    workspace: Workspace = Workspace()


class Revision(Data, frozen=True):
    """One version of an agent. It says which code its tools need, and never holds that code."""

    v: int
    name: str
    instructions: str
    config: Config
    tools: tuple[ToolSpec, ...]
    code: str | None = None
    """A hash of the Python files. Only a host with the same files gets the calls."""
    seed: str | None = None

    @property
    def id(self) -> str:
        return ids.digest(encode(self))[:16]

    def plan(self, revision_id: str, pools: Pools | None = None, in_place: str | None = None) -> Plan:
        """`revision_id` is the id it was stored under, which a later release might not compute again."""
        return Plan(
            agent=self.name,
            revision=revision_id,
            pools=pools or self.config.pools,
            routes={tool.name: tool.route for tool in self.tools},
            code=self.code,
            limits=self.config.limits,
            workspace=Workspace(self.config.sandbox, None if in_place else self.seed, in_place),
        )
