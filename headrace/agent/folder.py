"""From an agent's folder to its revision."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from headrace import ids
from headrace.agent import builtin, files, seed
from headrace.agent.code import load_tools
from headrace.agent.tools import Tool
from headrace.errors import UsageError
from headrace.messages.base import FORMAT
from headrace.messages.config import Config, Endpoint
from headrace.messages.revision import Revision
from headrace.store.deployment import Deployment
from headrace.subjects import bucket_space


@dataclass(frozen=True, slots=True)
class LoadedAgent:
    """A revision, with the parts that stay on this host until they are needed."""

    revision: Revision
    tools: dict[str, Tool]
    seed: bytes | None
    children: "tuple[LoadedAgent, ...]" = ()

    def tree(self) -> "Iterator[LoadedAgent]":
        """Children come before their parent."""
        for child in self.children:
            yield from child.tree()
        yield self

    async def store(self, deployment: Deployment, executor_pool: str | None = None) -> None:
        """Let actors find the revision. No task gets it for that."""
        space = bucket_space("executor", executor_pool or self.revision.config.pools.executor)
        for agent in self.tree():
            if agent.seed:
                await deployment.blobs.put(space, agent.seed)
            await deployment.index.put_revision(agent.revision)

    async def publish(self, deployment: Deployment, *, replace: bool = True) -> None:
        """Make this the revision that new turns get. Without `replace`, only if the agent has none."""
        await self.store(deployment)
        await deployment.index.set_current(self.revision, replace)


def load_agent(
    folder: Path | str | None = None, *, model: str | Endpoint | None = None, sandbox: str | None = None
) -> LoadedAgent:
    """Read a folder and import its tools. With no folder, this is the built-in general agent."""
    folder = None if folder is None else files.checked_folder(Path(folder))
    return _load(folder, model, sandbox, None)


def _load(
    folder: Path | None, model: str | Endpoint | None, sandbox: str | None, parent: tuple[str, Config] | None
) -> LoadedAgent:
    config = files.read_config(folder)
    if parent:
        config = msgspec.structs.replace(
            config,
            model=config.model or parent[1].model,
            models=parent[1].models | config.models,
            sandbox=parent[1].sandbox if config.sandbox == Config().sandbox else config.sandbox,
        )
    config = with_backend(config, sandbox)
    if isinstance(model, Endpoint):
        config = msgspec.structs.replace(config, model=model.model, models=config.models | {model.model: model})
    elif model:
        config = msgspec.structs.replace(config, model=model)

    name, instructions = builtin.GENERAL_NAME, builtin.GENERAL_INSTRUCTIONS
    code = archive = None
    tools: dict[str, Tool] = {}
    children: dict[str, LoadedAgent] = {}
    if folder:
        name = files.agent_name(folder, config)
        name = f"{parent[0]}--{name}" if parent else name
        if found := files.find_folder(folder, "agents"):
            for path in sorted(filter(Path.is_dir, found.iterdir())):
                children[path.name] = _load(files.checked_folder(path), model, sandbox, (name, config))
        instructions = files.read_text(files.find(folder, files.INSTRUCTIONS) or folder).strip()
        if found := files.find_folder(folder, "tools"):
            code, tools = load_tools(name, found)
        if found := files.find_folder(folder, "context"):
            archive = seed.pack(found.resolve())
    specs = [*builtin.sandbox_tool_specs(), *(builtin.human_tool_specs() if config.human_input else ())]
    specs += [tool.spec for tool in tools.values()]
    specs += [
        builtin.child_spec(key, child.revision.config.description)
        for key, child in children.items()
        if key not in config.pipeline + config.parallel
    ]
    revision = Revision(
        FORMAT,
        name,
        instructions,
        config,
        tuple(specs),
        code,
        ids.digest(archive) if archive else None,
        children={key: child.revision for key, child in children.items()},
        child_ids={key: child.revision.id for key, child in children.items()},
    )
    return LoadedAgent(revision, tools, archive, tuple(children.values()))


def with_backend(config: Config, backend: str | None) -> Config:
    if backend is None:
        return config
    try:
        policy = msgspec.convert(msgspec.to_builtins(config.sandbox) | {"backend": backend}, type(config.sandbox))
    except msgspec.ValidationError:
        raise UsageError(f"There is no sandbox {backend!r}. Use `default`, or `local` for no confinement.") from None
    return msgspec.structs.replace(config, sandbox=policy)
