"""One process's share of one consumer: pull, keep the lease alive, handle, acknowledge."""

import asyncio
import logging
import math
from collections import deque
from dataclasses import dataclass
from time import monotonic

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from headrace.bus.jetstream import Bus, delivered
from headrace.bus.queues import Delivery, NotYet, Queue, declare
from headrace.bus.requests import status
from headrace.errors import HeadraceError, NewerFormatError, UnavailableError

log = logging.getLogger("headrace")

MAX_ATTEMPTS = 4
DEAF_SECS = 10
"""A consumer that answers no pull for so long is not just electing a leader."""
STUCK_SECS = 60
_RETRY_SECS = 0.1
_NEWER_FORMAT_SECS = 5
_PULL_SECS = 2
"""Short, because the server goes on delivering to a frozen process for as long as its pull stands."""
_PULL_OVERLAP_SECS = 0.5
_SILENCE_SECS = _PULL_SECS + 1
"""Every pull is answered when it expires, unless the consumer has no leader."""
_HELD_BYTES = 16 << 20
_ACK = b"+ACK"


@dataclass(slots=True)
class _Held:
    ack_subject: str
    taken_at: float
    renewed_at: float


@dataclass(slots=True)
class _Pull:
    messages: int
    until: float
    answer_due: float


class Feed:
    def __init__(self, bus: Bus, queue: Queue, lease_secs: float) -> None:
        self.tasks: set[asyncio.Task[None]] = set()
        self.lasts = queue.room is not None
        self.kind = queue.name.partition("~")[0]
        self._bus = bus
        self._queue = queue
        self._lease_secs = lease_secs
        self._inbox = bus.connection.new_inbox()
        self._subscription: Subscription | None = None
        self._held: dict[int, _Held] = {}
        self._held_bytes = 0
        self._calm_at = 0.0
        self._answer_due = math.inf
        self._unanswered_since = math.inf
        self._declared_at = monotonic()
        self._done: list[str] = []
        self._pulls: deque[_Pull] = deque()
        self._reconnects = bus.reconnects
        self._in_doubt = False
        self._repair: asyncio.Task[None] | None = None
        self._streak = object()
        self._last = (0, 0, 0)

    def reads(self, stream: str, name: str) -> bool:
        return self._subscription is not None and (self._queue.stream, self._queue.name) == (stream, name)

    def trouble(self) -> str | None:
        now = monotonic()
        if (secs := now - self._unanswered_since) > DEAF_SECS:
            return (
                f"Its consumer on {self._queue.stream} has answered no request for work in {secs:.0f} s. "
                "If the consumer was deleted, run `headrace provision`."
            )
        oldest = next(iter(self._held.values()), None)
        if self._queue.brief and oldest and (secs := now - oldest.taken_at) > STUCK_SECS:
            return f"It has been at one message of {self._queue.stream} for {secs:.0f} s. Its log may say why."
        return None

    async def open(self) -> None:
        await self._declare()
        self._subscription = await self._bus.connection.subscribe(self._inbox, cb=self._receive)

    async def stop(self) -> None:
        subscription, self._subscription = self._subscription, None
        if self._repair:
            self._repair.cancel()
        if subscription:
            await self._bus.unsubscribe(subscription)

    async def pull(self) -> None:
        """Keep a request standing at the server, so that a new message needs no round trip."""
        now = monotonic()
        while self._pulls and self._pulls[0].until <= now:
            self._pulls.popleft()
        asked = sum(pull.messages for pull in self._pulls)
        room = self._queue.window - len(self._held)
        room = (min(room, self._queue.room()) if self._queue.room else room) - asked
        if room > asked and self._held_bytes < _HELD_BYTES and self._subscription and self._bus.connection.is_connected:
            self._answer_due = min(self._answer_due, now + _SILENCE_SECS)
            self._pulls.append(_Pull(room, now + _PULL_SECS - _PULL_OVERLAP_SECS, now + _SILENCE_SECS))
            request = b'{"batch":%d,"expires":%d,"max_bytes":%d}' % (room, _PULL_SECS * 10**9, self._bus.pull_bytes)
            queue = self._queue
            await self._bus.send(f"$JS.API.CONSUMER.MSG.NEXT.{queue.stream}.{queue.name}", request, self._inbox)

    async def acknowledge(self) -> None:
        """In batches, which keeps that work out of the way of a run's next step. A lost one only costs a wake-up."""
        done, self._done = self._done, []
        for ack_subject in done:
            await self._bus.send(ack_subject, _ACK)

    async def tick(self) -> None:
        await self.acknowledge()
        now = monotonic()
        for held in list(self._held.values()):
            if now - held.renewed_at >= self._lease_secs / 4:
                held.renewed_at = now
                await self._bus.send(held.ack_subject, b"+WPI")
        self._notice_reconnect()
        # A consumer that is deleted while no pull stands at it gives no notice.
        self._in_doubt |= now - max(self._unanswered_since, self._declared_at) > _SILENCE_SECS
        if self._in_doubt and self._subscription and (self._repair is None or self._repair.done()):
            self._in_doubt, self._declared_at = False, now
            self._repair = asyncio.create_task(self._recover())
        await self.pull()
        # With no pull standing, it is full or has no connection, and no answer is due.
        self._unanswered_since = min(self._unanswered_since, now) if self._pulls else math.inf

    def _notice_reconnect(self) -> None:
        if self._reconnects != self._bus.reconnects:
            self._reconnects, self._in_doubt = self._bus.reconnects, True
            self._answer_due = math.inf
            self._calm_at = monotonic() + self._lease_secs

    async def _declare(self) -> None:
        queue = self._queue
        self._bus.require(f"$JS.API.CONSUMER.MSG.NEXT.{queue.stream}.{queue.name}")
        if self._bus.may(f"$JS.API.CONSUMER.CREATE.{queue.stream}.{queue.name}.{queue.subject}"):
            await declare(self._bus, queue, self._lease_secs)  # Otherwise `headrace provision` has.

    async def _recover(self) -> None:
        """The server restarted or the consumer went away, and the standing pulls with it."""
        try:
            await self._declare()
        except HeadraceError as error:
            log.error("Cannot consume from %s: %s", self._queue.stream, error)
            return
        self._pulls.clear()
        await self.pull()

    async def _receive(self, message: Msg) -> None:
        if status(message) == "503" or monotonic() > self._answer_due:  # An election, which leases do not outlast.
            self._calm_at = monotonic() + self._lease_secs
        self._answer_due = math.inf
        if code := status(message):
            why = (message.headers or {}).get("Description", "")
            if code == "408":
                self._await_standing_pull()
            if "MaxBytes" in why and self._pulls:
                self._pulls.popleft()
                await self.pull()
            if code == "408" or "MaxBytes" in why or "Completed" in why:
                self._unanswered_since = math.inf
            else:
                self._in_doubt = True
            return
        self._unanswered_since = math.inf
        if self._pulls:
            self._pulls[0].messages -= 1
            if not self._pulls[0].messages:
                self._pulls.popleft()
        self._await_standing_pull()
        await self.take(message)

    def _await_standing_pull(self) -> None:
        """Otherwise a silence that begins now would count only from the next pull."""
        if self._pulls and self._pulls[-1].until > monotonic():
            self._answer_due = self._pulls[-1].answer_due

    async def take(self, message: Msg, *, adopted: bool = False) -> None:
        stored, deliveries, consumer_seq, _ = delivered(message)
        reconnects, last_consumer_seq, last_seq = self._last
        now = (self._bus.reconnects, consumer_seq, stored.seq)
        if deliveries > 1 or now[:2] != (reconnects, last_consumer_seq + 1) or stored.seq <= last_seq:
            self._streak = object()
        self._last = now if deliveries == 1 else (0, -1, 0)

        if held := self._held.get(stored.seq):
            held.ack_subject = message.reply
            self._streak = object()
            return
        self._notice_reconnect()
        if self._queue.exclusive and monotonic() < self._calm_at:
            # Every lease ran out while the server was away. A holder that is alive gets the time to renew its own.
            await self._bus.send(message.reply, _later(self._lease_secs))
            return
        self._held_bytes += len(stored.data)
        self._held[stored.seq] = _Held(message.reply, taken_at := monotonic(), taken_at)
        delivery = Delivery(stored, deliveries == 1, self._streak, message.reply, adopted, message.headers)
        task = asyncio.create_task(self._work(delivery, deliveries))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def _work(self, delivery: Delivery, deliveries: int) -> None:
        answer = b"-NAK"
        try:
            answer = await self._answer(delivery, deliveries)
        finally:
            self._held_bytes -= len(delivery.stored.data)
            ack_subject = self._held.pop(delivery.stored.seq).ack_subject
            if answer is _ACK:
                self._done.append(ack_subject)
            else:
                await self._bus.send(ack_subject, answer)
        await self.pull()

    async def _answer(self, delivery: Delivery, deliveries: int) -> bytes:
        where = f"{delivery.stored.subject} #{delivery.stored.seq}"
        try:
            try:
                await self._queue.handle(delivery)
            except (NotYet, NewerFormatError, UnavailableError):
                raise
            except Exception as error:
                if deliveries < MAX_ATTEMPTS:
                    raise
                log.error("Giving up on %s: %s", where, error, exc_info=not isinstance(error, HeadraceError))
                await self._queue.give_up(delivery, error)
        except NotYet as wish:
            return _later(wish.secs)
        except NewerFormatError as error:
            log.warning("Leaving %s to a newer actor. %s", where, error)
            return _later(_NEWER_FORMAT_SECS)
        except Exception as error:
            log.warning("Will try %s again: %s: %s", where, type(error).__name__, error)
            return _later(_RETRY_SECS * 2 ** min(deliveries, 8))
        return _ACK


def _later(secs: float) -> bytes:
    return b'-NAK {"delay":%d}' % (secs * 1e9)
