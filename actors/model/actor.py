"""The model caller: turns a run's history into one request, and stores the reply."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from headrace.actors.calls import Job, open_worker
from headrace.actors.model.caller import Caller
from headrace.actors.site import Site
from headrace.errors import HeadraceError
from headrace.messages.entries import Closed, Outcome

_WINDOW = 512


@asynccontextmanager
async def start(site: Site) -> AsyncIterator[None]:
    caller = Caller()

    async def perform(job: Job) -> Outcome:
        if not (found := await site.runs.at_call(job.run, job.order.call)):
            return Closed(job.order.call)  # The lane has moved on, so this is never stored.
        run, turn = found
        task = turn.task
        revision = await site.deployment.index.revision(turn.plan.revision)
        return await caller.ask(job.run, job.order.call, revision, task, run.history, job.live)

    async with aclosing(caller), open_worker(site, "model", perform) as worker:
        await _prepare(site, caller)
        await worker.take("*", window=_WINDOW)
        yield


async def _prepare(site: Site, caller: Caller) -> None:
    """Get ready for the agents that are known now. What is wrong with one is reported by its own runs."""
    options, index = site.options, site.deployment.index
    if options.agent:
        with suppress(HeadraceError):
            await caller.prepare(options.agent.revision.config)
    if options.only_run:
        return
    for revision_id in (await index.agents()).values():
        with suppress(HeadraceError):
            config = (await index.revision(revision_id)).config
            if config.pools.model == options.pools.model:
                await caller.prepare(config)
