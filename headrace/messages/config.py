"""The schema of `headrace.toml`. A revision stores it, so it names secrets and never holds one."""

from typing import Annotated, Literal

from msgspec import Meta

from headrace.messages.base import Data
from headrace.messages.behaviour import Behaviour, Name
from headrace.messages.bridges import Bridges
from headrace.messages.mcp import Mcp
from headrace.messages.models import Endpoint as Endpoint
from headrace.messages.sandbox import SandboxPolicy
from headrace.messages.schedules import MAX_SCHEDULES, Schedule
from headrace.messages.web_search import WebSearch
from headrace.subjects import DEFAULT_POOL, Role


class Pools(Data, frozen=True, forbid_unknown_fields=True):
    """`[pools]`: which group of each role's actors does the agent's calls."""

    model: Name = DEFAULT_POOL
    """The pool that calls the model."""
    executor: Name = DEFAULT_POOL
    """The pool that runs commands."""
    host: Name = DEFAULT_POOL
    """The pool that runs Python tools and callbacks."""

    @classmethod
    def all(cls, pool: str) -> "Pools":
        return cls(pool, pool, pool)

    def of(self, role: Role) -> str:
        pool: str = getattr(self, role)
        return pool


class Config(Behaviour, frozen=True):
    name: Name | None = None
    """What tasks call the agent. Unset, the folder's name."""
    description: str = ""
    """What a parent agent's model reads of this one."""
    model: str | None = None
    """`provider/name`, or the name of an endpoint. Unset, the model caller goes by the keys it has."""
    fallback_models: tuple[str, ...] = ()
    """Tried in order when `model` is unavailable."""
    models: dict[str, Endpoint] = {}
    """Named endpoints."""
    human_input: bool = True
    """Whether the agent has `ask_human` and `request_approval`."""
    code_execution: Literal["off", "sandbox", "anthropic"] = "off"
    """Where Python that the model writes is run."""
    memory: Literal["off", "person", "shared"] = "off"
    """Who sees what the agent remembers: the person who told it, or everyone."""
    web_search: WebSearch = WebSearch()
    mcp: Mcp = Mcp()
    """Servers whose tools the agent has."""
    bridges: Bridges = Bridges()
    schedules: Annotated[tuple[Schedule, ...], Meta(max_length=MAX_SCHEDULES)] = ()
    """Work that starts by the clock, or when it is triggered."""
    schedule_clock: bool = True
    """Whether the clock fires schedules. Triggers always do."""
    pools: Pools = Pools()
    sandbox: SandboxPolicy = SandboxPolicy()
