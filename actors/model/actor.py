"""The model caller: turns a run's history into one request, and stores the reply."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace

from headrace.actors.calls import Job, open_worker
from headrace.actors.model.caller import Caller, Question
from headrace.actors.model.errors import ModelError
from headrace.actors.model.hooks import judge
from headrace.actors.model.target import full_name
from headrace.actors.site import Site
from headrace.errors import HeadraceError
from headrace.messages.entries import CallHook, CallModel, Closed, Outcome
from headrace.messages.hooks import LlmPrompt
from headrace.messages.revision import Revision

_WINDOW = 512


@asynccontextmanager
async def start(site: Site) -> AsyncIterator[None]:
    agents = site.options.agent.tree() if site.options.agent else ()
    own = [endpoint for agent in agents for endpoint in agent.revision.config.models.values()]
    caller = Caller(site.deployment, [*own, *site.options.models])

    async def perform(job: Job) -> Outcome:
        if not (found := await site.runs.at_call(job.run, job.order.call)):
            return Closed(job.order.call)  # The lane has moved on, so this is never stored.
        run, turn = found[0], replace(found[1])  # A copy, since the turn can be moved to another revision meanwhile.
        revision = await site.deployment.index.revision(turn.plan.revision)
        if isinstance(job.order, CallHook):
            if job.record and isinstance(job.order.hook.action, LlmPrompt):
                job.record.asks(turn.plan.agent, _named(revision, job.order.hook.action.model))
            return await judge(caller, job.order, run, turn, revision)
        assert isinstance(job.order, CallModel)
        question = Question(job.order, run, turn, revision, job.live)
        if job.record:
            model = _named(revision, job.order.model)
            job.record.asks(turn.plan.agent, model, question.generation, run.history, question.setbacks)
        return await caller.ask(question)

    async with aclosing(caller), open_worker(site, "model", perform) as worker:
        await _prepare(site, caller)
        await worker.take("*", window=_WINDOW)
        yield


def _named(revision: Revision, model: str | None) -> str:
    try:
        return full_name(revision.config, model)
    except ModelError:  # The call is about to fail with this.
        return ""


async def _prepare(site: Site, caller: Caller) -> None:
    """Get ready for the agents that are known now. What is wrong with one is reported by its own runs."""
    options, index = site.options, site.deployment.index

    async def prepare(revision: Revision, *, own: bool) -> None:
        config = revision.config
        if own or config.pools.model == options.pools.model:
            for model in (config.model, *config.fallback_models):
                with suppress(HeadraceError):
                    await caller.prepare(config, model)
            for child in revision.children.values():
                await prepare(child, own=True)  # A child runs in its parent's pools.

    if options.agent:
        await prepare(options.agent.revision, own=True)
    if options.only_run:
        return
    for revision_id in (await index.agents()).values():
        with suppress(HeadraceError):
            await prepare(await index.revision(revision_id), own=False)
