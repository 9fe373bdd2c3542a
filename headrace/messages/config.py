"""The schema of `headrace.toml`. A revision stores it, so it names secrets and never holds one."""

from typing import Annotated

from msgspec import Meta

from headrace.ids import NAME_PATTERN
from headrace.messages.base import Data
from headrace.messages.models import Endpoint as Endpoint
from headrace.messages.sandbox import SandboxPolicy
from headrace.subjects import DEFAULT_POOL, Role

Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
Positive = Annotated[int, Meta(gt=0)]


class Limits(Data, frozen=True, forbid_unknown_fields=True):
    """`[limits]`"""

    max_steps: Positive = 50


class Pools(Data, frozen=True, forbid_unknown_fields=True):
    """`[pools]`: which group of each role's actors does the agent's calls."""

    model: Name = DEFAULT_POOL
    executor: Name = DEFAULT_POOL
    host: Name = DEFAULT_POOL

    @classmethod
    def all(cls, pool: str) -> "Pools":
        return cls(pool, pool, pool)

    def of(self, role: Role) -> str:
        pool: str = getattr(self, role)
        return pool


class Config(Data, frozen=True, forbid_unknown_fields=True):
    name: Name | None = None
    model: str | None = None
    """`provider/name`, or the name of an endpoint. Unset, the model caller goes by the keys it has."""
    models: dict[str, Endpoint] = {}
    limits: Limits = Limits()
    pools: Pools = Pools()
    sandbox: SandboxPolicy = SandboxPolicy()
