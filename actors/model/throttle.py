"""How one process yields to a model that answers 429: with a window on its calls, which each reply widens again."""

import asyncio
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from headrace.actors.model.target import Target

_MIN_GROWTH = 0.05
"""What a reply adds to a wide window, which is also about the share of calls that meet a 429."""


class Throttle:
    def __init__(self) -> None:
        self.users = 0
        self.refusal = ""
        """What the model last said."""
        self._window = math.inf
        self._open = 0
        self._paused_until = 0.0
        self._refusing_since: float | None = None
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def enter(self, since: float, patience_secs: float) -> bool:
        """Wait for room, in order of arrival. False if the model has given nothing but 429 for too long."""
        if not self._waiting and self._has_room():
            self._open += 1
            return True
        place = asyncio.get_running_loop().create_future()
        self._waiting.append(place)
        self._admit()
        try:
            while not place.done() and (secs := self.patience_left(since, patience_secs)) > 0:
                await asyncio.wait([place], timeout=secs)
        except BaseException:
            if not place.cancel():
                self.leave()
            raise
        return not place.cancel()

    def leave(self) -> None:
        self._open -= 1
        self._admit()

    def replied(self) -> None:
        self._refusing_since = None
        self._window += max(1 / self._window, _MIN_GROWTH)

    def refused(self, refusal: str, wait_secs: float) -> None:
        """Before `leave`. The window shrinks to the calls that are still open, and with none of those all wait."""
        self.refusal = refusal
        self._refusing_since = self._refusing_since or monotonic()
        self._window = max(min(self._window, self._open) - 1, 1)
        if self._open == 1:
            self._paused_until = monotonic() + wait_secs
            asyncio.get_running_loop().call_later(wait_secs, self._resume, self._paused_until)

    def patience_left(self, since: float, patience_secs: float) -> float:
        if self._refusing_since is None:
            return patience_secs
        return max(since, self._refusing_since) + patience_secs - monotonic()

    def _resume(self, paused_until: float) -> None:
        if paused_until == self._paused_until:
            self._paused_until = 0
            self._admit()

    def _has_room(self) -> bool:
        return self._open + 1 <= self._window and not self._paused_until

    def _admit(self) -> None:
        while self._waiting and (self._waiting[0].done() or self._has_room()):
            if not (place := self._waiting.popleft()).done():
                self._open += 1
                place.set_result(None)


class Throttles:
    """One for each model that has calls in progress."""

    def __init__(self) -> None:
        self._throttles: dict[tuple[str | None, ...], Throttle] = {}

    @contextmanager
    def of(self, target: Target) -> Iterator[Throttle]:
        key = target.account
        throttle = self._throttles.get(key) or self._throttles.setdefault(key, Throttle())
        throttle.users += 1
        try:
            yield throttle
        finally:
            throttle.users -= 1
            if not throttle.users:
                del self._throttles[key]
