"""Trying again. Schedules must not end in silence, so each failure is logged, and fails the health check."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from headrace.errors import HeadraceError

log = logging.getLogger("headrace")

_FIRST_RETRY_SECS = 0.5
_LAST_RETRY_SECS = 60


class Tries:
    def __init__(self, troubles: dict[str, str]) -> None:
        self._troubles = troubles
        self._failing: set[str] = set()

    async def insist(self, who: str, work: Callable[[], Awaitable[None]]) -> None:
        """Until it returns."""
        secs = _FIRST_RETRY_SECS
        try:
            while True:
                try:
                    return await work()
                except Exception as error:
                    self._failed(who, error.exceptions[0] if isinstance(error, ExceptionGroup) else error, secs)
                await asyncio.sleep(secs)
                secs = min(2 * secs, _LAST_RETRY_SECS)
        finally:
            self.mended(who)

    def mended(self, who: str) -> None:
        self._failing.discard(who)
        if not self._failing:
            self._troubles.pop("scheduler", None)

    def _failed(self, who: str, cause: Exception, secs: float) -> None:
        """Health asks for no token, so only the log has names."""
        log.error("%s tries again in %g s: %s", who, secs, cause, exc_info=not isinstance(cause, HeadraceError))
        self._failing.add(who)
        self._troubles["scheduler"] = "Some or all schedules do not fire until its next try. Its log says why."
