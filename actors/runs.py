"""What the actors of one process remember of runs. Any of it can be dropped at any moment."""

import asyncio
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from time import monotonic

from headrace.messages.entries import Entry
from headrace.run.fold import apply
from headrace.run.state import Run, Turn
from headrace.store.deployment import Deployment

MAX_RUNS = 10_000
MAX_BYTES = 256 << 20
IDLE_SECS = 300
FRESH_SECS = 1.0


@dataclass(slots=True)
class Cached:
    run: Run
    read_through: int = 0
    """Every entry up to here is folded. Beyond it, other supervisors' orders may be missing."""
    streak: object = None
    """While the supervisor's deliveries keep this streak, the run has every fact that came before them."""
    size_bytes: int = 0
    used_at: float = 0.0


class Runs:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._cached: OrderedDict[str, Cached] = OrderedDict()
        self._size_bytes = 0
        self._ordered: OrderedDict[tuple[str, str], tuple[asyncio.Future[int | None], float, int]] = OrderedDict()

    def get(self, run: str) -> Cached:
        """The run as far as it is known here, which may be not at all."""
        cached = self._cached.get(run) or self._cached.setdefault(run, Cached(Run(run)))
        cached.used_at = monotonic()
        self._cached.move_to_end(run)
        while (oldest := next(iter(self._cached.values()))) is not cached and (
            len(self._cached) > MAX_RUNS or self._size_bytes > MAX_BYTES or oldest.used_at < cached.used_at - IDLE_SECS
        ):
            self.drop(oldest.run.id)
        return cached

    def drop(self, run: str) -> None:
        if cached := self._cached.pop(run, None):
            self._size_bytes -= cached.size_bytes

    def fold(self, cached: Cached, entry: Entry) -> None:
        if entry.seq <= cached.run.tails.get(entry.lane, 0):
            return
        try:
            apply(cached.run, entry)
        except Exception:
            self.drop(entry.run)
            raise
        if self._cached.get(entry.run) is cached:
            cached.size_bytes += entry.size_bytes
            self._size_bytes += entry.size_bytes

    async def catch_up(self, cached: Cached) -> None:
        async with aclosing(self._deployment.journal.read(cached.run.id, cached.read_through)) as entries:
            async for entry in entries:
                self.fold(cached, entry)
                cached.read_through = max(cached.read_through, entry.seq)

    async def at_call(self, run_id: str, call: str) -> tuple[Run, Turn] | None:
        """The run while this call is open, or None if it is over. Others go on folding into it."""
        cached = self.get(run_id)
        if call not in cached.run.calls:
            await self.catch_up(cached)
        run = cached.run
        return (run, run.turn) if run.turn and call in run.calls else None

    @contextmanager
    def ordering(self, run: str, call: str) -> Iterator[asyncio.Future[int | None]]:
        """Around the supervisor's append of an order. It sets the future to the sequence that it got."""
        stored: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
        self._ordered[run, call] = (stored, monotonic(), self._deployment.bus.reconnects)
        if len(self._ordered) > MAX_RUNS:
            self._ordered.popitem(last=False)
        try:
            yield stored
        finally:
            if not stored.done():
                stored.set_result(None)

    async def just_ordered(self, order: Entry, call: str) -> bool:
        """True, once, if this process has just written the order, to a server that has stayed up.

        No worker can have served it yet. The delivery can overtake the answer to the append, so this waits.
        """
        if (noted := self._ordered.pop((order.run, call), None)) is None:
            return False
        stored, at, reconnects = noted
        if not stored.done():
            await asyncio.wait([stored])
        return (
            stored.result() == order.seq
            and reconnects == self._deployment.bus.reconnects
            and monotonic() - at < FRESH_SECS
        )
