"""Reading a stream in order, with no gap and no repeat, across restarts of the server."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, nullcontext, suppress
from secrets import token_hex

import msgspec
from nats.aio.msg import Msg

from headrace.bus.jetstream import Bus, Stored, delivered
from headrace.bus.requests import REQUEST_TIMEOUT_SECS, status

_SINGLE_GETS = 8
"""A get costs about a tenth of a consumer, so a reader that is nearly up to date uses gets."""
_BATCH = 128
_PULL_SECS = 2
_FIRST_LOOK_SECS = 0.002
_SILENCE_SECS = 4
_ABANDONED_SECS = 10
"""The server removes the consumer of a reader that died."""


async def read(bus: Bus, stream: str, subject: str, after: int = 0) -> AsyncGenerator[Stored]:
    """What is stored on `subject` after the sequence `after`."""
    # A cluster has to agree on each new consumer, and a get needs only the stream's leader.
    for _ in range(_BATCH if bus.clustered else _SINGLE_GETS if after else 0):
        stored = await bus.next(stream, subject, after)
        if stored is None:
            return
        after = stored.seq
        yield stored
    async with aclosing(scan(bus, stream, subject, after, follow=False)) as rest:
        async for stored in rest:
            yield stored


async def step(bus: Bus, stream: str, subject: str) -> AsyncGenerator[Stored]:
    """The same with gets alone, for a work queue, which allows no second consumer."""
    after = 0
    while stored := await bus.next(stream, subject, after):
        after = stored.seq
        yield stored


async def scan(bus: Bus, stream: str, subject: str, after: int, *, follow: bool) -> AsyncGenerator[Stored]:
    """The same through a consumer. With `follow`, it goes on to what is stored later."""
    pull = {"batch": _BATCH, "max_bytes": bus.pull_bytes} | (
        {"expires": _PULL_SECS * 10**9} if follow else {"no_wait": True}
    )
    while True:
        # At any doubt, the consumer is replaced by one that starts after the last message given out.
        name = f"reader-{token_hex(8)}"
        inbox = bus.connection.new_inbox()
        arrivals: asyncio.Queue[Msg] = asyncio.Queue()
        subscription = await bus.connection.subscribe(inbox, cb=arrivals.put)
        try:
            config = {
                "name": name,
                "filter_subject": subject,
                "deliver_policy": "by_start_sequence",
                "opt_start_seq": after + 1,
                "ack_policy": "none",
                "mem_storage": True,
                "num_replicas": 1,
                "inactive_threshold": _ABANDONED_SECS * 10**9,
            }
            try:
                async with asyncio.timeout(REQUEST_TIMEOUT_SECS):
                    request = {"stream_name": stream, "config": config}
                    await bus.api(f"CONSUMER.CREATE.{stream}.{name}.{subject}", request)
            except TimeoutError:
                # A cluster can put it on a server that is lost, where that name then stays. Gets go on meanwhile.
                for _ in range(_BATCH):
                    if (stored := await bus.next(stream, subject, after)) is None:
                        if not follow:
                            return
                        break
                    after = stored.seq
                    yield stored
                continue
            received = asked = 0
            while True:
                if not asked:
                    await bus.send(f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{name}", msgspec.json.encode(pull), inbox)
                    asked = _BATCH
                try:
                    # A timer is not cheap, and most messages of a batch are here already.
                    async with asyncio.timeout(_SILENCE_SECS) if arrivals.empty() else nullcontext():
                        message = await arrivals.get()
                except TimeoutError:
                    break
                if code := status(message):
                    why = (message.headers or {}).get("Description", "")
                    if "Completed" in why:
                        continue
                    if code not in ("404", "408") and "MaxBytes" not in why:
                        break
                    if not follow and await bus.next(stream, subject, after) is None:
                        return
                    asked = 0
                    continue
                item = delivered(message)
                received, asked = received + 1, asked - 1
                if item.consumer_seq != received:
                    break
                after = item.stored.seq
                yield item.stored
        finally:
            await bus.send(f"$JS.API.CONSUMER.DELETE.{stream}.{name}", reply=inbox)
            await bus.unsubscribe(subscription)


async def newest(bus: Bus, stream: str, subject: str, after: int) -> AsyncGenerator[Stored]:
    """The subject's last message, whenever there is a new one. It needs no consumer, and can pass over messages."""
    stirred = asyncio.Event()

    async def on_message(_: Msg) -> None:
        stirred.set()

    subscription = await bus.connection.subscribe(subject, cb=on_message)
    try:
        pause = _FIRST_LOOK_SECS
        while True:
            if (stored := await bus.last(stream, subject)) and stored.seq > after:
                after = stored.seq
                yield stored
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await stirred.wait()
            # A message is heard a moment before it is stored, and not at all while the connection is down.
            pause = _FIRST_LOOK_SECS if stirred.is_set() else min(2 * pause, _PULL_SECS)
            stirred.clear()
    finally:
        await bus.unsubscribe(subscription)
