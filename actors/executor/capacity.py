"""How many runs an executor works for at once.

It counts runs and not calls. So a call that running code waits for never stands behind that code.
"""

import asyncio
from collections import Counter

from headrace.errors import UsageError
from headrace.messages.presence import MAX_CAPACITY

MAX_WAITING = 128


class Capacity:
    def __init__(self, runs: int) -> None:
        if not 1 <= runs <= MAX_CAPACITY:
            raise UsageError(f"An executor's capacity is from 1 to {MAX_CAPACITY} runs, and not {runs}.")
        self.runs = runs
        self._calls: Counter[str] = Counter()
        self._waiting: dict[asyncio.Future[bool], str] = {}

    @property
    def busy(self) -> int:
        return len(self._calls)

    @property
    def free(self) -> int:
        return self.runs - self.busy

    def has(self, run: str) -> bool:
        return run in self._calls

    async def enter(self, run: str) -> bool:
        """Wait for a place, in order of arrival. False if too many are waiting, or after `turn_away`."""
        if self.has(run) or self.free:
            self._calls[run] += 1
            return True
        if len(self._waiting) >= MAX_WAITING:
            return False
        let_in: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting[let_in] = run
        try:
            return await let_in
        except asyncio.CancelledError:
            if not let_in.cancelled() and let_in.result():
                self.leave(run)
            raise
        finally:
            del self._waiting[let_in]

    def leave(self, run: str) -> None:
        self._calls[run] -= 1
        if not self._calls[run]:
            del self._calls[run]
            for let_in, waiter in self._waiting.items():
                if not let_in.done() and (self.has(waiter) or self.free):
                    self._calls[waiter] += 1
                    let_in.set_result(True)

    def turn_away(self) -> None:
        for let_in in self._waiting:
            if not let_in.done():
                let_in.set_result(False)
