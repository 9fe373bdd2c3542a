"""An agent as it travels: a revision, and the plan that a turn takes from it."""

from typing import Any, Literal

from headrace import ids
from headrace.messages.autonomy import Risk
from headrace.messages.base import Data, encode
from headrace.messages.behaviour import Behaviour, part
from headrace.messages.config import Config, Pools
from headrace.messages.files import Files
from headrace.messages.mcp import McpServer
from headrace.messages.sandbox import SandboxPolicy
from headrace.messages.start import Start


class Route(Data, frozen=True):
    """What the supervisor knows of a tool."""

    role: Literal["executor", "host", "builtin", "agent"]
    """Who does it. The run logic itself does a `builtin` one, and a child run an `agent`."""
    reads_only: bool = False
    """Such calls may run beside each other."""
    replay_safe: bool = False
    """Such calls start again when their worker dies."""
    approval: Literal["never", "always", "decide"] = "never"
    """Beside the agent's rules. With `decide`, the host asks the tool's own predicate."""
    risk: Risk = "high"
    """What a call can do at worst, which `autonomy` goes by."""
    rated: bool = False
    """An executor rates each call by its arguments, in place of `risk`."""
    shares_workspace: bool = False
    """Such a child agent works on its parent's files."""


class ToolSpec(Data, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""
    route: Route


class Skill(Data, frozen=True):
    name: str
    description: str
    instructions: str
    keywords: tuple[str, ...] = ()


class Workspace(Data, frozen=True):
    """The files that a run's commands work on."""

    policy: SandboxPolicy = SandboxPolicy()
    seed: str | None = None
    """The object that holds the agent's `context/` as a tar archive."""
    in_place: str | None = None
    """The user's own folder. An executor accepts only the one that it was started with."""
    skills: str | None = None
    """The object that holds the files bundled with skills, as a tar archive."""
    of_run: str | None = None
    """For a reviewer: the run whose files these are."""
    home: str | None = None
    """In an order, and with `of_run`: the executor that holds them."""
    files: Files = Files()
    """In an order, and with `of_run`: the state that they must be in."""
    start: Start | None = None
    """In an order, and with `of_run`, until there is a snapshot: what the run's first task brought."""


class Plan(Data, frozen=True):
    """All that the run logic needs of a revision, so that a journal can be folded on its own."""

    agent: str
    revision: str
    routes: dict[str, Route]
    pools: Pools = Pools()
    code: str | None = None
    behaviour: Behaviour = Behaviour()
    workspace: Workspace = Workspace()
    callbacks: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    children: "dict[str, Plan]" = {}
    mcp: dict[str, McpServer] = {}
    caps_above: dict[str, float] = {}
    """In a child run: the daily cost caps of the agents above it, from the top."""

    @property
    def daily_caps(self) -> dict[str, float]:
        """Each agent whose daily cap this one's model calls count against."""
        own = self.behaviour.limits.daily_cost_usd
        return self.caps_above | {self.agent: own} if own else self.caps_above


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
    skill_files: str | None = None
    skills: tuple[Skill, ...] = ()
    callbacks: tuple[str, ...] = ()
    """Those of `Callback` that the agent has."""
    children: "dict[str, Revision]" = {}
    """Each is also stored under its own id. One that the model may call has a `ToolSpec` of the same name."""
    child_ids: dict[str, str] = {}

    @property
    def id(self) -> str:
        return ids.digest(encode(self))[:16]

    def codes(self) -> set[str]:
        """The code that hosts need for it and for its children."""
        return {self.code or ""}.union(*(child.codes() for child in self.children.values())) - {""}

    def plan(self, revision_id: str, pools: Pools | None = None, in_place: str | None = None) -> Plan:
        """`revision_id` is the id it was stored under, which a later release might not compute again."""
        pools = pools or self.config.pools
        return Plan(
            agent=self.name,
            revision=revision_id,
            routes={tool.name: tool.route for tool in self.tools},
            pools=pools,
            code=self.code,
            behaviour=part(Behaviour, self.config),
            workspace=Workspace(self.config.sandbox, None if in_place else self.seed, in_place, self.skill_files),
            callbacks=self.callbacks,
            mcp=self.config.mcp.in_use(),
            skills=tuple(skill.name for skill in self.skills),
            children={name: child.plan(self.child_ids[name], pools) for name, child in self.children.items()},
        )
