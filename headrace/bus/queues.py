"""A durable consumer as its handler knows it: what it takes, and what each delivery holds."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from headrace.bus.jetstream import Bus, Stored
from headrace.errors import SetupError

LEASE_SECS = 2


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
