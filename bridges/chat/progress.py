"""Signs of life. They are not stored, so a crash can lose one, or leave one standing."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress

from headrace.bridges.chat.failures import described
from headrace.bridges.chat.platform import Event, Platform
from headrace.client import Client
from headrace.client.tasks import Ticket
from headrace.errors import HeadraceError

log = logging.getLogger("headrace")

_AT_ONCE = 256
_LONGEST_SECS = 3600
_CALL_SECS = 10


class Progress:
    def __init__(self, client: Client, platform: Platform) -> None:
        self._client = client
        self._platform = platform
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def show(self, event: Event, task: Ticket) -> None:
        """Until the task has a result."""
        if len(self._tasks) < _AT_ONCE and event.key not in self._tasks:
            self._tasks[event.key] = asyncio.create_task(self._follow(event, task))
            self._tasks[event.key].add_done_callback(lambda _: self._tasks.pop(event.key))

    async def settle(self, event: Event, outcome: str) -> None:
        await self._attempt(self._platform.settle(event, outcome))

    async def aclose(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _follow(self, event: Event, task: Ticket) -> None:
        with suppress(TimeoutError, HeadraceError):
            async with asyncio.timeout(_LONGEST_SECS):
                while True:
                    await self._attempt(self._platform.progress(event, True))
                    with suppress(TimeoutError):
                        await self._client.wait(task, self._platform.progress_secs)
                        break
        await self._attempt(self._platform.progress(event, False))

    async def _attempt(self, call: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(_CALL_SECS):
                await call
        except Exception as error:
            log.info("%s shows no progress: %s", self._platform.name, described(error, self._platform.secrets))
