"""The client for programs without an event loop."""

from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Self, Unpack

from anyio.from_thread import BlockingPortal, start_blocking_portal

from headrace.client.activity import START, Event
from headrace.client.client import Client, TaskFields, Ticket, Where
from headrace.client.runs import RunSummary, RunView
from headrace.messages.wire import Result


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

    def submit(self, text: str, **fields: Unpack[TaskFields]) -> Ticket:
        return self._portal.call(partial(self._client.submit, text, **fields))

    def wait(self, task: Ticket | str, timeout_secs: float | None = None) -> Result:
        return self._portal.call(self._client.wait, task, timeout_secs)

    def run(self, text: str, timeout_secs: float | None = None, **fields: Unpack[TaskFields]) -> Result:
        return self._portal.call(partial(self._client.run, text, timeout_secs, **fields))

    def result(self, task: Ticket | str) -> Result | None:
        return self._portal.call(self._client.result, task)

    def run_id(self, task: Ticket | str, timeout_secs: float | None = None) -> str:
        return self._portal.call(self._client.run_id, task, timeout_secs)

    def was_rejected(self, task: Ticket | str) -> bool:
        return self._portal.call(self._client.was_rejected, task)

    def cancel(self, run_id: str) -> str | None:
        return self._portal.call(self._client.cancel, run_id)

    def activity(self, run_id: str | None = None, *, cursor: str = START, follow: bool = True) -> Iterator[Event]:
        events = self._client.activity(run_id, cursor=cursor, follow=follow)

        async def following() -> Event | None:
            return await anext(events, None)

        with self._portal.wrap_async_context_manager(aclosing(events)):
            while event := self._portal.call(following):
                yield event

    def show(self, run_id: str) -> RunView:
        return self._portal.call(self._client.show, run_id)

    def runs(self, limit: int = 50) -> list[RunSummary]:
        return self._portal.call(self._client.runs, limit)
