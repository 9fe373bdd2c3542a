"""`up`, `actor` and `publish`."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from headrace import ids
from headrace.actors import KINDS, Options, serve
from headrace.agent.definition import Agent
from headrace.agent.folder import LoadedAgent, load_agent, read_config, with_backend
from headrace.bridges import hosting as bridges
from headrace.bus.connection import without_secrets
from headrace.bus.embedded import EmbeddedServer
from headrace.cli import console, output
from headrace.cli.signals import Signals
from headrace.cli.target import Target
from headrace.client import Client, logger
from headrace.errors import UsageError
from headrace.messages.config import Config, Pools
from headrace.store.deployment import Deployment
from headrace.subjects import is_private

if TYPE_CHECKING:
    from headrace.cli.reloading import Reloader


@dataclass(frozen=True, slots=True)
class Process:
    """The options that `up` and `actor` share."""

    model: str | None
    sandbox: str | None
    http: str | None
    monitor: str | None
    name: str | None
    capacity: int
    drain_secs: float


async def up(
    target: Target,
    server: str | EmbeddedServer,
    process: Process,
    *,
    without: str,
    autonomy: str | None,
    log: bool,
    reload: bool,
    clock: bool,
) -> None:
    left_out = _checked(without.replace(",", " ").split())
    load = partial(load_agent, target.agent, model=process.model, sandbox=process.sandbox, autonomy=autonomy)
    reloader = None
    if reload:
        from headrace.cli.reloading import Reloader

        reloader = Reloader(target, load, clock=clock)
    elif clock:
        raise UsageError("--clock needs --reload. Without that, the clock is on.")
    agent = await reloader.open() if reloader else load()
    wanted = [*KINDS, *agent.revision.config.bridges.configured(), "http"]
    kinds = [kind for kind in dict.fromkeys(wanted) if kind not in left_out]
    if "model" in kinds:
        from headrace.actors.model import check_model

        for config in agent.model_configs():
            check_model(config)
    await _host(target, server, process, kinds, agent, agent.revision.config, publish=True, log=log, reloader=reloader)


async def actor(target: Target, process: Process, kinds: list[str], pool: str | None) -> None:
    model, sandbox = process.model, process.sandbox
    kinds = _checked(",".join(kinds).split(","))
    if pool and is_private(ids.checked_name("a pool", pool)):
        raise UsageError(f"The pool {pool} belongs to a `headrace run` command. Choose another name.")
    if "host" in kinds and not target.agent:
        raise UsageError("A host runs the Python tools of one agent. Name its folder with --agent.")
    server = target.server(find=not model)
    # Only these need the agent's code, and the others do not import it.
    needs_code = model or (target.agent and {"supervisor", "host", "http"} & set(kinds))
    agent = load_agent(target.agent, model=model, sandbox=sandbox) if needs_code else None
    config = agent.revision.config if agent else with_backend(read_config(target.agent), sandbox)
    if pool:
        config = msgspec.structs.replace(config, pools=Pools.all(pool))
    await _host(target, server, process, kinds, agent, config, publish=bool(model))


async def publish(target: Target, model: str | None, sandbox: str | None, autonomy: str | None) -> None:
    agent = load_agent(target.agent, model=model, sandbox=sandbox, autonomy=autonomy)
    async with Client.at(target.server(find=False), target.root) as client:
        await agent.publish(client.deployment)
    revision = agent.revision
    if target.json:
        output.json({"agent": revision.name, "revision": revision.id})
    else:
        output.line(f"Published {revision.name} at revision {revision.id}.")


def _checked(kinds: list[str]) -> list[str]:
    known = (*KINDS, *bridges.KINDS)
    for kind in kinds:
        if kind not in known:
            raise UsageError(f"There is no actor {kind!r}. The actors are: {', '.join(known)}.")
    return list(dict.fromkeys(kinds))


async def _host(
    target: Target,
    server: str | EmbeddedServer,
    process: Process,
    kinds: list[str],
    agent: LoadedAgent | None,
    config: Config,
    *,
    publish: bool,
    log: bool = False,
    reloader: "Reloader | None" = None,
) -> None:
    watcher = None
    if process.monitor:
        from headrace.bridges.monitor import Monitor

        watcher = Monitor(process.monitor)
    options = Options(
        root=target.root,
        agent=agent,
        pools=config.pools,
        data=target.data_folder,
        sandbox=config.sandbox,
        mcp=config.mcp,
        models=tuple(config.models.values()),
        name=process.name,
        capacity=process.capacity,
        drain_secs=0,
        metrics=watcher.registry if watcher else None,
    )
    async with Client.at(server, target.root) as client:
        if agent:
            await _offer(client.deployment, agent, publish, shared=target.is_shared and not reloader)
        activity = client.log_activity(_activity_logger()) if log else nullcontext()
        outer = [kind for kind in kinds if kind in bridges.KINDS]
        name = agent.revision.name if agent else target.agent_name
        code = agent.definition if agent else Agent()
        async with (
            activity,
            bridges.serve(
                client,
                outer,
                config,
                http=process.http,
                agent=name,
                data=target.data_folder,
                authenticate=code.authenticate,
                authorize_trigger=code.authorize_trigger,
                any_port=len(kinds) > len(outer) and not process.http and config.bridges.http is None,
            ) as host,
            watcher.serving(host, queues="supervisor" in kinds) if watcher else nullcontext() as monitor_url,
            serve(client.connection, options, [kind for kind in kinds if kind not in outer], beside=outer) as actors,
            reloader.watching(client, options, kinds, actors) if reloader else nullcontext(),
        ):
            actors.announce_troubles(host.troubles)
            host.troubles_beside = actors.troubles
            signals = Signals(patient=True)
            with console.noted(target.data_folder, host.url if host.console_link else None):
                _announce(target, server, kinds, agent, host, monitor_url)
                await signals.race(reloader or actors, None, process.drain_secs)


def _activity_logger() -> logging.Logger:
    activity = logging.getLogger(logger.NAME)
    activity.setLevel(min(activity.getEffectiveLevel(), logging.INFO))
    return activity


async def _offer(deployment: Deployment, agent: LoadedAgent, publish: bool, *, shared: bool) -> None:
    """On a shared server, a revision that was replaced stays so, or an old replica would undo a release."""
    index, revision = deployment.index, agent.revision
    if not (publish or index.is_writable):
        if revision.name not in await index.agents():
            output.note(f"{revision.name} is not published. Run `headrace publish` with an operator's key.")
            return
    else:
        await agent.publish(deployment, replace=publish and not (shared and await index.was_current(revision)))
    current = (await index.agents())[revision.name]
    if current != revision.id and (publish or (await index.revision(current)).code != revision.code):
        output.note(
            f"New turns of {revision.name} get revision {current}, and this folder is {revision.id}. "
            "To use this one, run `headrace publish` with the same options."
        )


def _announce(
    target: Target,
    server: str | EmbeddedServer,
    kinds: list[str],
    agent: LoadedAgent | None,
    host: bridges.Host,
    monitor_url: str | None,
) -> None:
    url = ",".join(map(without_secrets, server.split(","))) if isinstance(server, str) else server.url
    seed_file = None if isinstance(server, str) else str(server.seed_file)
    name = agent.revision.name if agent else None
    token_file = str(host.token_file) if host.token_file else None
    link = host.console_link(host.url) if host.console_link and host.url else None
    if target.json:
        where = {"console": link, "nats": url, "nkey_seed_file": seed_file, "http": host.url, "token_file": token_file}
        output.json({"status": "ready", "actors": kinds, "agent": name, "monitor": monitor_url} | where)
        return
    if host.url:
        output.line(f"Listening on {host.url}")
    if link:
        output.line(f"Console: {link}")
    if monitor_url:
        output.line(f"Health and metrics: {monitor_url}/health, {monitor_url}/metrics")
    if token_file:
        output.line(f"The HTTP API's bearer token is in {token_file}", "dim")
    output.line(f"ready: {', '.join(kinds) or 'no actors'}{f' for {name}' if name else ''} on {url}", "green")
    if seed_file:
        output.line(f"Other NATS clients sign in with the NKey seed in {seed_file}", "dim")
