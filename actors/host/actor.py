"""Taking the orders for each agent of the tree that has code."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing

from headrace.actors.calls import Job, open_worker
from headrace.actors.host import callbacks, hooks, tools
from headrace.actors.host.visit import CallOverError, Host, Threads, Visit
from headrace.actors.mcp.remote import over_http
from headrace.actors.mcp.sessions import Sessions
from headrace.actors.site import Site
from headrace.agent.loaded import LoadedAgent
from headrace.messages.entries import CallBack, CallHook, CallTool, Closed, Outcome
from headrace.store.memories import StoredMemory

_WINDOW = 64
_IDLE_SECS = 24 * 3600
"""The consumers for code that no host runs any longer go away."""


@asynccontextmanager
async def start(site: Site) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        threads = stack.enter_context(closing(Threads()))
        for agent in site.options.agent.tree() if site.options.agent else ():
            if agent.revision.code:
                await stack.enter_async_context(_serve(site, agent, threads))
        yield


@asynccontextmanager
async def _serve(site: Site, agent: LoadedAgent, threads: Threads) -> AsyncIterator[None]:
    store = agent.definition.memory
    host = Host(agent, site.runs, threads, StoredMemory(site.deployment) if isinstance(store, str) else store)
    sessions, servers = Sessions(), agent.revision.config.mcp.servers

    async def perform(job: Job) -> Outcome:
        order = job.order
        if isinstance(order, CallTool) and order.mcp:
            return await sessions.perform(job.run, order, over_http(order.mcp.server, servers[order.mcp.server]))
        if isinstance(order, CallHook):
            return await hooks.perform(order, agent.revision.config.hooks)
        with closing(Visit(host, job)) as visit:
            try:
                if isinstance(order, CallTool):
                    return await tools.perform(visit, order)
                assert isinstance(order, CallBack)
                return await callbacks.perform(visit, order)
            except CallOverError:
                return Closed(order.call)  # The lane has moved on, so this is never stored.

    async with aclosing(sessions), open_worker(site, "host", perform) as worker:
        await worker.take(str(agent.revision.code), window=_WINDOW, idle_secs=_IDLE_SECS)
        if agent.preparers and not site.options.only_run:
            from headrace.actors.host import schedules

            await schedules.take(site, agent, threads, _IDLE_SECS)
        yield
