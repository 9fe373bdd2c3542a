"""An agent that is ready to be published and hosted."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from headrace.agent import schedules
from headrace.agent.definition import Agent
from headrace.agent.tools import Tool
from headrace.config.diagnostics import Diagnostic
from headrace.messages.config import Config
from headrace.messages.revision import Revision
from headrace.store.deployment import Deployment
from headrace.subjects import bucket_space


@dataclass(frozen=True, slots=True, kw_only=True)
class LoadedAgent:
    """A revision, with the parts that stay on this host until they are needed."""

    revision: Revision
    definition: Agent
    tools: dict[str, Tool]
    stops: dict[str, Callable[..., Any]]
    runtime_context: Any
    seed: bytes | None
    skill_files: bytes | None
    children: "tuple[LoadedAgent, ...]"
    diagnostics: tuple[Diagnostic, ...] = ()
    """About what was left out of it."""
    controls: tuple[str, ...] = ()
    """The paths that say what it may do, which its commands must not change."""
    scripts: tuple[str, ...] = ()
    """Those among `controls` that are hooks' scripts, its children's too."""

    @property
    def preparers(self) -> dict[str, Callable[..., Any]]:
        """The `prepare` of each schedule that has one."""
        return schedules.preparers(self.definition.schedules)

    def tree(self) -> "Iterator[LoadedAgent]":
        """Children come before their parent."""
        for child in self.children:
            yield from child.tree()
        yield self

    def callbacks(self, name: str) -> list[Callable[..., Any]]:
        """The functions given for this option of `Agent`. Only `setup` can have several."""
        given = getattr(self.definition, name)
        if name == "setup" and isinstance(given, list | tuple):
            return list(given)
        return [] if given is None else [given]

    def model_configs(self) -> list[Config]:
        """The settings of those agents in the tree that call a model."""
        return [
            each.revision.config
            for each in self.tree()
            if not (each.definition.loop or each.definition.choose)
            and not (each.revision.config.pipeline or each.revision.config.parallel)
        ]

    async def store(self, deployment: Deployment, executor_pool: str | None = None) -> None:
        """Let actors find the revision and those of its children. No task gets it for that."""
        space = bucket_space("executor", executor_pool or self.revision.config.pools.executor)
        for agent in self.tree():
            for archive in filter(None, (agent.seed, agent.skill_files)):
                await deployment.blobs.put(space, archive)
            await deployment.index.put_revision(agent.revision)

    async def publish(self, deployment: Deployment, *, replace: bool = True) -> None:
        """Make this the revision that new turns get. Without `replace`, only if the agent has none."""
        await schedules.check_bridges(self.revision.config, deployment)
        await self.store(deployment)
        await deployment.index.set_current(self.revision, replace)
