"""Staying in touch with a platform: trying again in the background, and leaving a job to one replica."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager

from headrace.bridges.chat.failures import RateLimitedError, TemporaryError, TokenError
from headrace.bridges.chat.lines import insist
from headrace.bridges.chat.records import Memo, Records, memo_key
from headrace.bridges.hosting import Host
from headrace.bus.driver import Delivery, NotYet, Queue
from headrace.errors import HeadraceError
from headrace.messages.base import FORMAT

log = logging.getLogger("headrace")

_FIRST_PAUSE_SECS = 0.25
_LONGEST_PAUSE_SECS = 30


@contextmanager
def despite_outage(platform: str) -> Iterator[None]:
    """Around the checks at a start. A refused token stops it, and an outage there does not stop the rest here."""
    try:
        yield
    except TokenError:
        raise
    except (TemporaryError, RateLimitedError) as error:
        log.warning("The credentials for %s are not checked yet. %s", platform, error)


async def keep_trying(attempt: Callable[[], Awaitable[None]], troubles: dict[str, str], name: str, what: str) -> None:
    """Until `attempt` returns. Meanwhile `troubles[name]` says `what` is wrong, and why.

    An attempt that lasts removes that entry once it works, which also makes the next pause short again.
    """
    pause_secs = _FIRST_PAUSE_SECS
    while True:
        try:
            await attempt()
        except Exception as error:
            # Of a library's error only the type, since an address can hold a secret.
            why = str(error) if isinstance(error, HeadraceError) else f"It failed ({type(error).__name__})."
            was_up = name not in troubles
            troubles[name] = f"{what} {why}"
            log.log(logging.INFO if was_up else logging.WARNING, "%s", troubles[name])
            pause_secs = _FIRST_PAUSE_SECS if was_up else min(pause_secs * 2, _LONGEST_PAUSE_SECS)
            await asyncio.sleep(max(pause_secs, error.secs if isinstance(error, RateLimitedError) else 0))
        else:
            troubles.pop(name, None)
            return


@asynccontextmanager
async def background(work: Coroutine[object, object, object]) -> AsyncIterator[asyncio.Task[object]]:
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def on_one_replica(host: Host, name: str, work: Callable[[], Coroutine[object, object, None]]) -> None:
    """Have one replica of the connected bridge `name` do `work`. If that returns, or the replica dies, any goes on.

    The job is a message that is never acknowledged, so it stays with whoever keeps its lease. A replica that was
    frozen can overlap with its successor until one of the two returns.
    """

    async def hold(delivery: Delivery) -> None:
        async with background(work()) as working, background(host.driver.draining.wait()) as draining:
            done, _ = await asyncio.wait([working, draining], return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
        raise NotYet(0.1)

    records, key = Records(host.client, name), memo_key("duty")
    await records.add(key, Memo(FORMAT))
    await host.driver.consume([Queue(records.stream, "duty", records.subject(key), hold, insist, 1, exclusive=True)])
