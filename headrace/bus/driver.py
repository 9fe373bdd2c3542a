"""The one driver under every actor: pull, keep the lease alive, handle, acknowledge."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from headrace.bus.jetstream import Bus, Stored, delivered, status
from headrace.errors import HeadraceError, NewerFormatError, SetupError, UnavailableError

log = logging.getLogger("headrace")

MAX_ATTEMPTS = 4
LEASE_SECS = 2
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
_TICK_SECS = 0.25
_LAST_WORDS_SECS = 1
_ACK = b"+ACK"


@dataclass(frozen=True, slots=True)
class Delivery:
    """A wake-up. It may come twice, late or out of order."""

    stored: Stored
    first: bool
    """As far as the server remembers, which after a crash is not far."""
    streak: object
    """Deliveries with the same streak came one after the other, and no other process got any between."""
    ack_subject: str = ""
    adopted: bool = False
    """Another process pulled it, and passed it on to this one."""
    headers: Mapping[str, str] | None = None


class NotYet(Exception):
    """A handler wants the message again later. Nothing of it stays in this process meanwhile."""

    def __init__(self, secs: float) -> None:
        self.secs = secs


@dataclass(frozen=True, slots=True)
class Queue:
    """A durable consumer, and what to do with its messages."""

    stream: str
    name: str
    subject: str
    handle: Callable[[Delivery], Awaitable[None]]
    give_up: Callable[[Delivery, Exception], Awaitable[None]]
    """Makes the failure visible, after `handle` has raised again and again."""
    window: int
    """How many of its messages this process holds at once."""
    idle_secs: float = 0
    """If set, the server removes the consumer when nobody has pulled for so long."""
    after: int = 0
    """The sequence after which the consumer starts."""
    exclusive: bool = False
    """Whether it costs something to take a message that a live process is still working on."""
    room: Callable[[], int] | None = None
    """How many more are wanted now. Such a queue stays open during a drain, for work that held work waits for."""
    brief: bool = False
    """Whether each message takes only moments, so that one which is held for long shows a fault."""


class Consumer(NamedTuple):
    """The part of a `Queue` that is on the server."""

    stream: str
    name: str
    subject: str
    idle_secs: float = 0
    after: int = 0


async def declare(bus: Bus, queue: Queue | Consumer, lease_secs: float = LEASE_SECS) -> None:
    """Create or correct the consumer."""
    config = {
        "durable_name": queue.name,
        "filter_subject": queue.subject,
        "ack_policy": "explicit",
        "ack_wait": int(lease_secs * 1e9),
        "max_ack_pending": -1,
        "max_deliver": -1,
        "max_waiting": 4096,
        "inactive_threshold": int(queue.idle_secs * 1e9),
    }
    if queue.after:
        config |= {"deliver_policy": "by_start_sequence", "opt_start_seq": queue.after + 1}
    request = {"stream_name": queue.stream, "config": config}
    found = (await bus.api(f"CONSUMER.CREATE.{queue.stream}.{queue.name}.{queue.subject}", request))["config"]
    for setting in ("filter_subject", "ack_wait", "max_deliver"):
        if found.get(setting) != config[setting]:
            raise SetupError(
                f"The consumer {queue.name} on {queue.stream} has {setting} = {found.get(setting)}, and "
                f"needs {config[setting]}. Delete the consumer: Headrace makes it again."
            )


class Driver:
    def __init__(self, bus: Bus, lease_secs: float) -> None:
        self._bus = bus
        self._lease_secs = lease_secs
        self._feeds: list[_Feed] = []
        self.draining = asyncio.Event()
        self._ticker: asyncio.Task[None] | None = None
        self._ticked_at = math.inf

    async def consume(self, queues: list[Queue]) -> None:
        """Create or correct each consumer. Messages flow from `start` on."""
        feeds = [_Feed(self._bus, queue, self._lease_secs) for queue in queues]
        await asyncio.gather(*(feed.open() for feed in feeds))
        self._feeds += feeds
        if self.draining.is_set():  # A standby took over while this process was on its way out.
            await asyncio.gather(*(feed.stop() for feed in feeds))
        await self.pull()

    async def start(self) -> None:
        self._ticker, self._ticked_at = asyncio.create_task(self._tick()), monotonic()
        await self.pull()

    async def pull(self) -> None:
        """Ask for more at once, since a queue's `room` has grown."""
        for feed in self._feeds if self._ticker else ():
            await feed.pull()

    async def adopt(self, stream: str, name: str, message: Msg) -> None:
        """Take over a message, and its lease, from another process that pulled it from this consumer."""
        for feed in self._feeds:
            if feed.reads(stream, name):
                await feed.take(message, adopted=True)

    async def watch(self) -> None:
        """Raise when the driver can no longer consume. It never returns."""
        assert self._ticker
        await asyncio.shield(self._ticker)

    def troubles(self) -> dict[str, str]:
        """Why a queue is not being consumed, by the first part of its name. It asks nothing of the server."""
        if self.draining.is_set():
            return {}
        if not self._bus.connection.is_connected:
            return {"nats": "The connection to the server is down."}
        if self._ticker and (self._ticker.done() or monotonic() - self._ticked_at > DEAF_SECS):
            return {"queues": "The loop that asks for work has stopped."}
        return {feed.kind: trouble for feed in self._feeds if (trouble := feed.trouble())}

    async def drain(self, secs: float) -> None:
        """Take no more work, give what is held `secs` to end, and hand the rest back."""
        self.draining.set()
        until = monotonic() + secs
        try:
            for feed in self._feeds:
                if not feed.lasts:
                    await feed.stop()
            while (tasks := self._tasks()) and monotonic() < until and not self._bus.connection.is_closed:
                await asyncio.wait(tasks, timeout=until - monotonic())
        finally:
            for feed in self._feeds:
                await feed.stop()
            for _ in range(2):
                if tasks := self._tasks():
                    for task in tasks:
                        task.cancel()
                    await asyncio.wait(tasks, timeout=_LAST_WORDS_SECS)
            for feed in self._feeds:
                await feed.acknowledge()
            if self._ticker:
                self._ticker.cancel()
                await asyncio.gather(self._ticker, return_exceptions=True)

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [task for feed in self._feeds for task in feed.tasks]

    async def _tick(self) -> None:
        while not self._bus.connection.is_closed:
            await asyncio.sleep(min(_TICK_SECS, self._lease_secs / 4))
            for feed in self._feeds:
                await feed.tick()
            self._ticked_at = monotonic()
        raise UnavailableError("The connection to the NATS server was closed, so the actors have stopped.")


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


class _Feed:
    """One process's share of one consumer."""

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
