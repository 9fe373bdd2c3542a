"""The client for programs without an event loop."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, aclosing, contextmanager
from functools import wraps
from typing import Concatenate, ParamSpec, Self, TypeVar, Unpack

from anyio.from_thread import BlockingPortal, start_blocking_portal

from headrace.client.activity import START, Event
from headrace.client.client import Client, Where
from headrace.client.smoothing import Chunking

P = ParamSpec("P")
R = TypeVar("R")


def _blocking(
    method: Callable[Concatenate[Client, P], Awaitable[R]],
) -> "Callable[Concatenate[BlockingClient, P], R]":
    @wraps(method)
    def call(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._portal.call(lambda: method(self._client, *args, **kwargs))

    return call


class BlockingClient:
    """Each method is `Client`'s, run on a background thread. Threads may share one client."""

    def __init__(self, portal: BlockingPortal, client: Client) -> None:
        self._portal = portal
        self._client = client

    @classmethod
    @contextmanager
    def connect(cls, url: str | None = None, **where: Unpack[Where]) -> Iterator[Self]:
        with (
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(Client.connect(url, **where)) as client,
        ):
            yield cls(portal, client)

    submit = _blocking(Client.submit)
    wait = _blocking(Client.wait)
    run = _blocking(Client.run)
    result = _blocking(Client.result)
    run_id = _blocking(Client.run_id)
    was_rejected = _blocking(Client.was_rejected)
    cancel = _blocking(Client.cancel)
    answer = _blocking(Client.answer)
    approve = _blocking(Client.approve)
    deny = _blocking(Client.deny)
    retire = _blocking(Client.retire)
    move = _blocking(Client.move)
    clear = _blocking(Client.clear)
    compact = _blocking(Client.compact)
    verify = _blocking(Client.verify)
    retry = _blocking(Client.retry)
    fork = _blocking(Client.fork)
    files = _blocking(Client.files)
    steps = _blocking(Client.steps)
    read_file = _blocking(Client.read_file)
    diff = _blocking(Client.diff)
    export = _blocking(Client.export)
    post = _blocking(Client.post)
    actors = _blocking(Client.actors)
    queues = _blocking(Client.queues)
    drain = _blocking(Client.drain)
    show = _blocking(Client.show)
    timeline = _blocking(Client.timeline)
    exists = _blocking(Client.exists)
    agents = _blocking(Client.agents)
    run_at = _blocking(Client.run_at)
    cursor = _blocking(Client.cursor)
    command = _blocking(Client.command)
    runs = _blocking(Client.runs)
    prune = _blocking(Client.prune)
    sql = _blocking(Client.sql)
    revisions = _blocking(Client.revisions)
    rollback = _blocking(Client.rollback)
    schedules = _blocking(Client.schedules)
    firings = _blocking(Client.firings)
    trigger = _blocking(Client.trigger)

    def log_activity(self, to: logging.Logger | None = None, run_id: str | None = None) -> AbstractContextManager[None]:
        return self._portal.wrap_async_context_manager(self._client.log_activity(to, run_id))

    def activity(
        self,
        run_id: str | None = None,
        *,
        cursor: str = START,
        follow: bool = True,
        smooth: Chunking | None = None,
        pause_secs: float = 0,
    ) -> Iterator[Event]:
        events = self._client.activity(run_id, cursor=cursor, follow=follow, smooth=smooth, pause_secs=pause_secs)

        async def following() -> Event | None:
            return await anext(events, None)

        with self._portal.wrap_async_context_manager(aclosing(events)):
            while event := self._portal.call(following):
                yield event
