"""Attempts at one model call: how many, how long each may take, and the waits between them."""

import logging
import math
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

import aiohttp

from headrace.actors.model.diagnosis import diagnose
from headrace.actors.model.errors import AttemptError, ModelError
from headrace.actors.model.target import Target
from headrace.actors.model.throttle import Throttle
from headrace.messages.history import Setback

log = logging.getLogger("headrace")

CONNECT_SECS = 10
MAX_ATTEMPT_SECS = 3600
"""Ends a stream that is kept alive and goes nowhere."""
FIRST_BACKOFF_SECS = 0.5
MAX_BACKOFF_SECS = 30
MAX_RETRY_AFTER_SECS = 300
THROTTLED_SECS = 600
"""How long a model may answer every call with 429, unless its endpoint says otherwise."""
THROTTLED_SECS_WITH_FALLBACK = 10
MAX_REFUSALS = 100
"""Ends a call that meets 429 again and again while others get through."""

_AGAIN = "%s Asking again in %.1f s."


class Retries:
    """One call's failed attempts. Those that met a 429 are counted apart, and spend none of `max_retries`."""

    def __init__(
        self, target: Target, throttle: Throttle, since: float, has_fallback: bool, setbacks: list[Setback]
    ) -> None:
        self._setbacks = setbacks
        self._target = target
        self._throttle = throttle
        self._since = since
        usual = THROTTLED_SECS_WITH_FALLBACK if has_fallback else THROTTLED_SECS
        self._patience_secs = target.endpoint.throttled_secs or usual
        self._retries = self._refusals = 0

    async def enter(self) -> None:
        if not await self._throttle.enter(self._since, self._patience_secs):
            raise self._throttled()

    def wait_secs(self, failure: AttemptError) -> float:
        """Raises when there is to be no other attempt."""
        found = diagnose(self._target, failure)
        asked = retry_after_secs(failure.headers, time.time())
        if not found.passing:
            raise ModelError(found.reason, f"{found.cause} {found.fix}")
        if asked > MAX_RETRY_AFTER_SECS:
            raise ModelError(found.reason, f"{found.cause} It asks for a wait of {asked:,.0f} s. {found.fix}")
        if found.reason == "rate_limited":
            secs = _backoff_secs(self._refusals, asked)
            self._refusals += 1
            self._throttle.refused(f"{found.cause} {found.fix}", secs)
            left = self._throttle.patience_left(self._since, self._patience_secs)
            if asked >= left or self._refusals >= MAX_REFUSALS:
                raise self._throttled()
            log.log(logging.WARNING if self._throttle.users == 1 else logging.DEBUG, _AGAIN, found.cause, secs)
            return self._noted(found.cause, min(secs, left))
        if self._retries >= self._target.endpoint.max_retries:
            tried = f" It was asked {self._retries + 1} times." if self._retries else ""
            raise ModelError(found.reason, f"{found.cause}{tried} {found.fix}")
        secs = _backoff_secs(self._retries, asked)
        self._retries += 1
        log.warning(_AGAIN, found.cause, secs)
        return self._noted(found.cause, secs)

    def _noted(self, cause: str, wait_secs: float) -> float:
        self._setbacks.append(Setback(self._target.model, time.time(), cause, round(wait_secs, 3)))
        return wait_secs

    def _throttled(self) -> ModelError:
        limit = f"A call waits {self._patience_secs:g} s for it (`throttled_secs`), or {MAX_REFUSALS} tries."
        return ModelError("rate_limited", f"{self._throttle.refusal} {limit}")


def _backoff_secs(failures: int, asked: float) -> float:
    """The jitter keeps calls that failed together from coming back together."""
    backoff = min(FIRST_BACKOFF_SECS * 2.0**failures, MAX_BACKOFF_SECS) * random.uniform(0.5, 1)
    return max(backoff, asked * random.uniform(1, 1.1))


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
