"""Attempts at one model call: how many, how long each may take, and the waits between them."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from itertools import count

import aiohttp

from headrace.actors.model.diagnosis import diagnose
from headrace.actors.model.errors import AttemptError, ModelError
from headrace.actors.model.target import Target
from headrace.messages.entries import Replied

log = logging.getLogger("headrace")

CONNECT_SECS = 10
MAX_ATTEMPT_SECS = 3600
"""Ends a stream that is kept alive and goes nowhere."""
FIRST_BACKOFF_SECS = 0.5
MAX_BACKOFF_SECS = 30
MAX_RETRY_AFTER_SECS = 300


async def with_retries(target: Target, attempt: Callable[[], Awaitable[Replied]]) -> Replied:
    for retries in count():
        try:
            async with asyncio.timeout(MAX_ATTEMPT_SECS):
                return await attempt()
        except AttemptError as error:
            failure = error
        except TimeoutError:
            failure = AttemptError(f"the reply took more than {MAX_ATTEMPT_SECS} s")
        await asyncio.sleep(_wait_secs(target, failure, retries))
    raise AssertionError


def _wait_secs(target: Target, failure: AttemptError, retries: int) -> float:
    """Raises when there is to be no other attempt."""
    found = diagnose(target, failure)
    asked = retry_after_secs(failure.headers, time.time())
    if not found.passing:
        raise ModelError(found.reason, f"{found.cause} {found.fix}")
    if asked > MAX_RETRY_AFTER_SECS:
        raise ModelError(found.reason, f"{found.cause} It asks for a wait of {asked:,.0f} s. {found.fix}")
    if retries >= target.endpoint.max_retries:
        tried = f" It was asked {retries + 1} times." if retries else ""
        raise ModelError(found.reason, f"{found.cause}{tried} {found.fix}")
    # The jitter keeps calls that failed together from coming back together.
    backoff = min(FIRST_BACKOFF_SECS * 2.0**retries, MAX_BACKOFF_SECS) * random.uniform(0.5, 1)
    secs = max(backoff, asked * random.uniform(1, 1.1))
    log.warning("%s Asking again in %.1f s.", found.cause, secs)
    return secs


def is_dropped(error: BaseException) -> bool:
    """Whether a server hung up on a connection that stood. Before any answer, that is worth one more try at once."""
    lost = isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientOSError | ConnectionResetError)
    return lost and not isinstance(error, aiohttp.ClientConnectorError)


def retry_after_secs(headers: Mapping[str, str], now: float) -> float:
    """The wait that a response asks for, or zero."""
    for name, unit_secs in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(number := float(headers[name])):
                return max(number * unit_secs, 0)
    with suppress(KeyError, ValueError, OverflowError):
        date = parsedate_to_datetime(headers["retry-after"])
        return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now, 0)
    return 0
