"""`up --reload`: publish the agent's folder whenever it changes, and host each revision's code while turns need it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from importlib.util import cache_from_source
from pathlib import Path

from msgspec import structs
from watchfiles import Change, DefaultFilter, awatch

from headrace.actors import Actors, Options, serve
from headrace.actors.executor.ceiling import Grant, grant
from headrace.actors.executor.stdio import has_secrets
from headrace.actors.model import check_model
from headrace.agent.folder import LoadedAgent
from headrace.cli import output
from headrace.cli.target import Target
from headrace.client import Client, runs
from headrace.config import env_file, project
from headrace.errors import HeadraceError, SetupError, UsageError
from headrace.messages.config import Config
from headrace.store.runs import load

_SPARE_HOSTS = 4
"""The newest are kept without a look at the runs. A task that is being taken in may be about to pin one."""
_QUIET_MILLIS = 100
_WAKE_MILLIS = 100
"""The watching thread sees only when it wakes that `up` wants to end."""


@dataclass(frozen=True, slots=True)
class _Host:
    codes: set[str]
    actors: Actors
    stack: AsyncExitStack


class Reloader:
    def __init__(self, target: Target, load_agent: Callable[[], LoadedAgent], *, clock: bool) -> None:
        if not target.agent:
            raise UsageError("--reload watches an agent's folder. Name one with --agent.")
        self._target = target
        self._folder = target.agent.resolve()
        self._data = target.data_folder
        self._load_agent = load_agent
        self._clock = clock or target.is_shared
        self._variables = env_file.read(self._folder).values
        self._names = [Path(each).name for each in project.controls(self._folder, ())]
        self._hosts: list[_Host] = []
        """The first is among the actors that `up` has started."""
        self._hosted: asyncio.Future[tuple[Client, Options, list[str]]] = asyncio.get_running_loop().create_future()

    async def open(self) -> LoadedAgent:
        """The folder is watched before it is read, so that an edit counts which is made while the actors start."""
        self._watcher = asyncio.create_task(self._follow())
        await asyncio.sleep(0)
        self._written = self._load_agent()
        self.agent = self._first = self._as_published(self._written)
        return self.agent

    @asynccontextmanager
    async def watching(self, client: Client, options: Options, kinds: list[str], actors: Actors) -> AsyncIterator[None]:
        self._hosts = [_Host(self.agent.revision.codes(), actors, AsyncExitStack())]
        self._hosted.set_result((client, options, kinds))
        output.note(f"Watching {self._folder} for edits.")
        self._tell_of_clock()
        try:
            yield
        finally:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])
            for host in self._hosts:
                await host.stack.aclose()
            await self._restore_clock(client)

    async def watch(self) -> None:
        watching = asyncio.ensure_future(self._hosts[0].actors.watch())
        try:
            done, _ = await asyncio.wait([watching, self._watcher], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            watching.cancel()

    async def drain(self, secs: float) -> None:
        self._watcher.cancel()
        await asyncio.gather(*(host.actors.drain(secs) for host in self._hosts))

    async def _follow(self) -> None:
        has_failed = False
        async for changes in awatch(
            self._folder, watch_filter=self._counts, step=_QUIET_MILLIS, rust_timeout=_WAKE_MILLIS
        ):
            client, options, kinds = await self._hosted
            before = self.agent.revision
            try:
                await self._reload(client, options, kinds, {Path(path) for _, path in changes})
            except Exception as error:  # The author's code has run, and nothing that it raises may end `up`.
                problem = error if isinstance(error, HeadraceError) else f"{type(error).__name__}: {error}"
                output.error(f"{problem}\nNot reloaded: new turns still get revision {before.id}.")
                has_failed = True
                continue
            revision = self.agent.revision
            if has_failed or revision.id != before.id:
                if self._target.json:
                    output.json({"status": "reloaded", "agent": revision.name, "revision": revision.id})
                else:
                    output.line(f"Reloaded {revision.name}: new turns get revision {revision.id}.", "green")
            if not before.config.schedules:
                self._tell_of_clock()
            has_failed = False
            try:
                await self._let_go(client)
            except HeadraceError as error:
                output.note(f"The code of earlier revisions stays loaded. {error}")

    def _counts(self, change: Change, name: str) -> bool:
        """Not what the agent's own tools write into its folder, or each reload could cause the next."""
        path = Path(name)
        if path == self._folder or not path.is_relative_to(self._folder) or path.is_relative_to(self._data):
            return False
        inside = path.relative_to(self._folder)
        top = inside.parts[0].lower()
        is_read = top != "tools" and any(fnmatch(top, each) for each in self._names)
        is_code = path.suffix.lower() == ".py" or (top == "tools" and not path.is_file())
        return DefaultFilter()(change, str(inside)) and (is_code or is_read or name in self.agent.controls)

    async def _reload(self, client: Client, options: Options, kinds: list[str], paths: set[Path]) -> None:
        for path in paths:
            if path.suffix == ".py":  # Python takes a file of the same size and second for unchanged.
                Path(cache_from_source(path)).unlink(missing_ok=True)
        # In a thread, since a slow import would cost the actors their leases.
        written = await asyncio.to_thread(self._load_agent)
        agent = self._as_published(written)
        if fixed := next(self._fixed(agent), None):
            raise SetupError(f"A change to {fixed} needs `headrace up` to be started again.")
        for config in agent.model_configs() if "model" in kinds else ():
            await asyncio.to_thread(check_model, config)
        codes = agent.revision.codes()
        if "host" in kinds and not any(codes <= host.codes for host in self._hosts):
            stack = AsyncExitStack()
            actors = await stack.enter_async_context(serve(client.connection, replace(options, agent=agent), ["host"]))
            self._hosts.append(_Host(codes, actors, stack))
        await agent.publish(client.deployment)
        self.agent, self._written = agent, written
        gates = (self._first.definition, agent.definition)
        if any(each.authenticate or each.authorize_trigger for each in gates) and codes != self._hosts[0].codes:
            output.note("`authenticate` and `authorize_trigger` stay as they were at the start.")

    def _tell_of_clock(self) -> None:
        config = self._written.revision.config
        if self.agent is not self._written:
            output.note("The clock of its schedules is off until this ends. --clock turns it on. Triggers work.")
        elif config.schedules and config.schedule_clock:
            output.note("The clock fires its schedules, with each edit in force. `schedule_clock = false` stops that.")

    async def _restore_clock(self, client: Client) -> None:
        """Another `up` may go on with this deployment. A revision that someone has published since then stays."""
        if self.agent is self._written:
            return
        deployment, revision = client.deployment, self.agent.revision
        try:
            if (await deployment.index.agents()).get(revision.name) == revision.id:
                await self._written.publish(deployment)
        except HeadraceError as error:
            output.error(f"The clock of its schedules stays off until the next `headrace up`. {error}")

    def _as_published(self, agent: LoadedAgent) -> LoadedAgent:
        config = agent.revision.config
        if self._clock or not (config.schedules and config.schedule_clock):
            return agent
        return replace(
            agent, revision=structs.replace(agent.revision, config=structs.replace(config, schedule_clock=False))
        )

    def _fixed(self, agent: LoadedAgent) -> Iterator[str]:
        """What the other actors took at their start, and would not follow."""
        old, new = self._first.revision, agent.revision
        if new.name != old.name:
            yield "the agent's name"
        if new.config.pools != old.config.pools:
            yield "[pools]"
        if new.config.bridges != old.config.bridges:
            yield "[bridges]"
        if grant(new.config.sandbox, old.config.sandbox) != Grant(new.config.sandbox):
            yield "[sandbox] that allows more"
        known = [part for each in self._first.tree() for part in _given_secrets(each.revision.config)]
        if any(part not in known for each in agent.tree() for part in _given_secrets(each.revision.config)):
            yield "an endpoint or MCP server that gets a secret"
        if env_file.read(self._folder).values != self._variables:
            yield env_file.NAME

    async def _let_go(self, client: Client) -> None:
        """Stop the hosts of code that no turn has pinned. That reads the runs, so it waits until there are several."""
        old = self._hosts[1:-_SPARE_HOSTS]
        if len(old) < _SPARE_HOSTS:
            return
        deployment, pinned = client.deployment, {self.agent.revision.id}
        for summary in await runs.latest(deployment, None):
            if summary.state in ("pending", "running", "waiting"):
                run, _ = await load(deployment, summary.run_id)
                if turn := run.turn:
                    pinned.update([turn.plan.revision], (task.plan.revision for task in (*turn.steering, *run.queue)))
        needed = [(await deployment.index.revision(each)).codes() for each in pinned]
        for host in old:
            if not any(codes and codes <= host.codes for codes in needed):
                self._hosts.remove(host)
                await host.stack.aclose()


def _given_secrets(config: Config) -> list[object]:
    servers = [server for server in config.mcp.in_use().values() if server.transport == "stdio" and has_secrets(server)]
    return [*servers, *(endpoint for endpoint in config.models.values() if endpoint.key_env)]
