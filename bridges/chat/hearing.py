"""Staying in touch with a platform through its outages."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager

from headrace.bridges.chat.failures import RateLimitedError, TemporaryError, TokenError
from headrace.errors import HeadraceError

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
