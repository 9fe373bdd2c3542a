"""The executor's queue for the sandbox calls that running code waits for.

In the ordinary queue they could stand behind a full window of programs that wait for them. Most executors never
run code, so this one is opened on first use, and a file tells the executor's successors to open it too.
"""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from headrace.actors.executor.folders import sync


class NestedQueue:
    def __init__(self, mark: Path, take: Callable[[], Awaitable[None]]) -> None:
        self._mark = mark
        self._take = take
        self._opening = asyncio.Lock()
        self._is_open = False

    async def open(self) -> None:
        async with self._opening:
            if not self._is_open:
                await asyncio.to_thread(self._leave_mark)
                await self._take()
                self._is_open = True

    async def reopen(self) -> None:
        if self._mark.exists():
            await self.open()

    def _leave_mark(self) -> None:
        self._mark.touch()
        sync(self._mark.parent)
