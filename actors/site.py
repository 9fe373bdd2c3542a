"""What the actors in one process share."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from headrace import ids
from headrace.actors.presence import Announcer
from headrace.actors.runs import Runs
from headrace.agent.folder import LoadedAgent
from headrace.bus.driver import Driver
from headrace.bus.queues import Delivery, Queue
from headrace.messages.config import Endpoint, Pools
from headrace.messages.mcp import Mcp
from headrace.messages.sandbox import SandboxPolicy
from headrace.store.deployment import Deployment
from headrace.subjects import DEFAULT_ROOT

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from headrace.telemetry.observer import Observer

DEFAULT_CAPACITY = 64

_PRIVATE_IDLE_SECS = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    root: str = DEFAULT_ROOT
    agent: LoadedAgent | None = None
    """The host runs this agent's Python tools."""
    pools: Pools = field(default_factory=Pools)
    data: Path | None = None
    """The executor keeps workspaces here."""
    sandbox: SandboxPolicy = field(default_factory=SandboxPolicy)
    """The executor's ceiling, which no revision can raise."""
    mcp: Mcp = field(default_factory=Mcp)
    """The executor gives its variables to these servers and to those of `agent`, and to no others."""
    models: Sequence[Endpoint] = ()
    """The model caller gives its variables to these endpoints and to those of `agent`, and to no others."""
    workspace: Path | None = None
    """The one folder in which the executor may work in place."""
    undoable: bool = True
    """Whether what calls change there is kept for `headrace undo`."""
    name: str | None = None
    """What `headrace actors` and the journal call this process. By default, the host's name."""
    capacity: int = DEFAULT_CAPACITY
    """For how many runs the executor carries out calls at once."""
    only_run: str | None = None
    """Serve this run and its children, and take no other work."""
    drain_secs: float = 30
    """On the way out, how long calls in progress get to end."""
    lease_secs: float = 2
    """How long a silent actor keeps its work. All actors of a deployment need the same value."""
    cut_off_secs: float = 10
    """How long a call goes on while the server is out of reach."""
    metrics: "CollectorRegistry | None" = None
    """The actors' metrics are added to this."""


@dataclass(frozen=True, slots=True)
class Site:
    deployment: Deployment
    driver: Driver
    runs: Runs
    options: Options
    announcer: Announcer
    after: int = 0
    """With `only_run`: a sequence in its stream from before the run began."""
    observer: "Observer | None" = None
    troubles: dict[str, str] = field(default_factory=dict)
    """By kind, why an actor that has no queue does no work."""

    async def consume(
        self,
        name: str,
        lanes: str,
        handle: Callable[[Delivery], Awaitable[None]],
        give_up: Callable[[Delivery, Exception], Awaitable[None]],
        *,
        window: int,
        idle_secs: float = 0,
        exclusive: bool = False,
        room: Callable[[], int] | None = None,
    ) -> None:
        """Take the entries on `lanes` from every shard, holding up to `window` of each shard's at once."""
        names, run = self.deployment.names, self.options.only_run
        queue = Queue(
            "", name, "", handle, give_up, window, idle_secs, exclusive=exclusive, room=room, brief=not exclusive
        )
        shards: Sequence[int] = range(names.shards)
        if run:
            # A filter cannot pick out a run's children, but they are on its shard, and no older than it.
            async def if_ours(delivery: Delivery) -> None:
                if ids.same_family(run, names.run_and_lane(delivery.stored.subject)[0]):
                    await handle(delivery)

            shards, name = [names.shard(run)], f"{name}~{run}~{self.after}"
            queue = replace(queue, name=name, handle=if_ours, idle_secs=_PRIVATE_IDLE_SECS, after=self.after)
        await self.driver.consume(
            [replace(queue, stream=names.run_stream(n), subject=names.entries(n, lane=lanes)) for n in shards]
        )
