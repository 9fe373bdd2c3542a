"""Lines: stored items that are worked off in order, one line beside the other, by any number of replicas.

Each item is also a wake-up. The first to find its line free claims it, and works until the line is empty. The
driver keeps that one wake-up with one live process, so a replica that dies hands its line over with the lease.
A line that is slow or paused takes one place in the driver's window, however long it is.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from msgspec import structs

from headrace.bridges.chat.failures import RateLimitedError, TemporaryError, described
from headrace.bridges.chat.records import Records, decoded
from headrace.bus.jetstream import Stored
from headrace.bus.queues import Delivery, NotYet, Queue
from headrace.errors import HeadraceError, NewerFormatError, UnavailableError
from headrace.messages.base import FORMAT, Data

log = logging.getLogger("headrace")

STEP_SECS = 120
_ABANDONED_SECS = STEP_SECS + 60
"""A claim that shows no progress for so long is void. That takes a wake-up which was lost while it held one."""
_WINDOW = 512
_SLEEP_SECS = 2
"""A longer pause is left to the server."""
_LONGEST_PAUSE_SECS = 3600
_BACKOFF_SECS = 60
_TEMPORARY_TRIES = 66
_SURPRISE_TRIES = 3


class Position(Data, frozen=True):
    v: int
    done: int = 0
    """The sequence of the last item that is finished."""
    holder: int = 0
    """The sequence of the wake-up that has the line."""
    not_before: float = 0
    part: int = 0
    """How many steps of the next item are done."""
    note: str | None = None
    """What its handler must not decide twice."""
    failures: int = 0


class Cursor:
    """A line's position. It moves only by conditional appends, so a replica that was overtaken stops."""

    def __init__(self, records: Records, key: str, stored: Stored | None) -> None:
        self.position = decoded(stored, Position) if stored else Position(FORMAT)
        self.in_doubt = bool(self.position.holder)
        """Whether the next step may have been taken before."""
        self.deadline: asyncio.Timeout | None = None
        self._records = records
        self._key = key
        self._seq = stored.seq if stored else 0

    async def save(self, **changes: Any) -> None:
        position = structs.replace(self.position, **changes)
        seq = await self._records.add(self._key, position, self._seq)
        if seq is None:
            raise NotYet(0.1)
        self.position, self._seq = position, seq

    async def step_done(self, pause_secs: float) -> None:
        await self.save(part=self.position.part + 1, failures=0, not_before=time.time() + pause_secs)
        self.in_doubt = False
        if self.deadline:
            self.deadline.reschedule(asyncio.get_running_loop().time() + STEP_SECS)

    async def pause(self) -> None:
        secs = self.position.not_before - time.time()
        if secs > _SLEEP_SECS:
            raise NotYet(secs)
        await asyncio.sleep(max(secs, 0))


@dataclass(frozen=True, slots=True)
class Lines:
    """The items whose keys start with `side`. The next token names the line."""

    records: Records
    side: str
    work: Callable[[Stored, Cursor], Awaitable[None]]
    give_up: Callable[[Stored, Cursor, str], Awaitable[None]]
    secrets: tuple[str, ...]

    def queue(self) -> Queue:
        subject = self.records.subject(f"{self.side}.>")
        return Queue(self.records.stream, f"{self.side}box", subject, self._wake, insist, _WINDOW, exclusive=True)

    async def _wake(self, delivery: Delivery) -> None:
        wake, now = delivery.stored.seq, time.time()
        line = ".".join(self.records.tokens(delivery.stored)[:2])
        stored = await self.records.last(f"at.{line}")
        cursor = Cursor(self.records, f"at.{line}", stored)
        position = cursor.position
        if position.holder != wake:
            if wake <= position.done:
                return
            if stored and position.holder and now < max(stored.at, position.not_before) + _ABANDONED_SECS:
                raise NotYet(min(max(now - delivery.stored.at, 1), _BACKOFF_SECS))
        while True:
            item = await self.records.next(f"{line}.>", cursor.position.done)
            if item is None and wake > cursor.position.done:
                raise NotYet(1)  # A cluster's new leader can answer before it has caught up.
            if item is None and not cursor.position.holder:
                return
            # After the release comes one more look, for an item whose own wake-up still saw the claim.
            if cursor.position.holder != (holder := wake if item else 0):
                await cursor.save(holder=holder)
            if item and await self._try(item, cursor):
                await cursor.save(done=item.seq, part=0, note=None, failures=0)

    async def _try(self, item: Stored, cursor: Cursor) -> bool:
        """Whether the item is finished, for better or worse."""
        await cursor.pause()
        try:
            async with asyncio.timeout(STEP_SECS) as cursor.deadline:
                await self.work(item, cursor)
        except (NotYet, NewerFormatError, UnavailableError):
            raise
        except RateLimitedError as limit:
            await cursor.save(not_before=time.time() + max(0.05, min(limit.secs, _LONGEST_PAUSE_SECS)))
            return False
        except Exception as error:
            why, failures = described(error, self.secrets), cursor.position.failures + 1
            if failures < _tries(error):
                log.warning("The %s bridge will try again: %s", self.records.bridge, why)
                pause_secs = min(2 ** (failures - 2), _BACKOFF_SECS)
                await cursor.save(failures=failures, not_before=time.time() + pause_secs)
                cursor.in_doubt = True
                return False
            log.error("The %s bridge gives up: %s", self.records.bridge, why)
            await self.give_up(item, cursor, why)
        return True


async def insist(delivery: Delivery, error: Exception) -> None:
    """For the driver: a failure to reach the bridge's own records is no reason to drop anything."""
    raise NotYet(_SLEEP_SECS)


def _tries(error: Exception) -> int:
    if isinstance(error, TemporaryError | TimeoutError):
        return _TEMPORARY_TRIES
    return 1 if isinstance(error, HeadraceError) else _SURPRISE_TRIES
