"""Calling a schedule's `prepare`, and storing the tasks that it asks for."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec

from headrace.actors.host.visit import AuthorError, Threads, call_author, described
from headrace.actors.site import Site
from headrace.agent.loaded import LoadedAgent
from headrace.agent.schedules import Occasion
from headrace.bus.queues import Delivery, Queue
from headrace.errors import UsageError
from headrace.messages.base import FORMAT, encode
from headrace.messages.schedules import MAX_DISPATCHES, MAX_PREPARED_BYTES, PREPARE_SECS, Dispatch, Prepare, Prepared
from headrace.schedules import times
from headrace.schedules.tasks import tasks_of
from headrace.store.schedules import Records, decode, make_stream, owner

_WINDOW = 16


async def take(site: Site, agent: LoadedAgent, threads: Threads, idle_secs: float) -> None:
    deployment, pool, code = site.deployment, site.options.pools.host, agent.revision.code

    def place(delivery: Delivery) -> tuple[Records, str]:
        subject = delivery.stored.subject
        return Records(deployment, *owner(subject)), subject.rpartition(".")[2]

    async def handle(delivery: Delivery) -> None:
        records, firing_id = place(delivery)
        if await records.prepared(firing_id) is None:
            await records.settle(firing_id, await _prepare(agent, threads, decode(delivery.stored, Prepare)))

    async def give_up(delivery: Delivery, error: Exception) -> None:
        records, firing_id = place(delivery)
        await records.settle(firing_id, Prepared(FORMAT, error=f"A host could not call `prepare`: {described(error)}"))

    await make_stream(deployment)
    stream, orders = deployment.names.schedule_stream, deployment.names.schedule("*", "*", f"prepare.{pool}.{code}.*")
    await site.driver.consume(
        [Queue(stream, f"prepare~{pool}~{code}", orders, handle, give_up, _WINDOW, idle_secs, exclusive=True)]
    )


async def _prepare(agent: LoadedAgent, threads: Threads, order: Prepare) -> Prepared:
    schedule, firing = order.schedule, order.firing
    occasion = Occasion(
        schedule=schedule.name,
        id=firing.id,
        cause=firing.cause,
        due=times.local(schedule, firing.due),
        data=order.data,
        runtime_context=agent.runtime_context,
    )
    try:
        async with asyncio.timeout(PREPARE_SECS):
            value = await call_author(
                threads, f"The schedule {schedule.name}", agent.preparers[schedule.name], occasion
            )
        return _checked(order, value)
    except TimeoutError:
        return Prepared(FORMAT, error=f"`prepare` took more than {PREPARE_SECS} s.")
    except AuthorError as error:
        return Prepared(FORMAT, error=f"`prepare` failed: {error}")


def _checked(order: Prepare, value: object) -> Prepared:
    """All of its tasks can start, or none does."""
    given: Sequence[Any] = [] if value is None else value if isinstance(value, list | tuple) else [value]
    if len(given) > MAX_DISPATCHES:
        raise AuthorError(f"It returned {len(given):,} tasks, and the limit is {MAX_DISPATCHES}.")
    for each in given:
        if not isinstance(each, str | Dispatch):
            raise AuthorError(
                f"It returned a {type(each).__name__}. Return a text, a headrace.Dispatch, a list of them, or None."
            )
    try:
        data = encode(Prepared(FORMAT, tuple(Dispatch(each) if isinstance(each, str) else each for each in given)))
        if len(data) > MAX_PREPARED_BYTES:
            raise AuthorError(f"What it returned is over the limit of {MAX_PREPARED_BYTES:,} bytes.")
        prepared = msgspec.json.decode(data, type=Prepared)
        tasks_of(order.agent, order.schedule, order.firing, prepared.dispatches, order.data)
    except (TypeError, ValueError, RecursionError, UsageError) as error:
        raise AuthorError(f"What it returned is not valid: {error}") from None
    return prepared
