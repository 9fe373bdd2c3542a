"""Requests that stay open. Each ends when its time is up, its caller has gone or the server stops."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from headrace.bridges.http.problems import ApiError

_LOOK_SECS = 0.5


class Holds:
    def __init__(self, what: str, limit: int) -> None:
        self._what, self._limit = what, limit
        self._open: dict[asyncio.Timeout, web.Request] = {}
        self._stopping = False

    def check_room(self) -> None:
        if len(self._open) >= self._limit:
            raise ApiError("too_many_connections", f"{self._limit:,} {self._what} are open, the limit. Close some.")

    @asynccontextmanager
    async def hold(self, request: web.Request, secs: float | None = None) -> AsyncIterator[None]:
        """The block is left early, with no error."""
        limit = asyncio.timeout(0 if self._stopping else secs)
        try:
            async with limit:
                self._open[limit] = request
                yield
        except TimeoutError:
            if not limit.expired():
                raise
        finally:
            del self._open[limit]

    async def watch(self) -> None:
        """aiohttp tells a handler of a closed connection only when it writes."""
        while True:
            await asyncio.sleep(_LOOK_SECS)
            self._release()

    async def stop(self, _: web.Application) -> None:
        self._stopping = True
        self._release()

    def _release(self) -> None:
        for limit, request in self._open.items():
            if not limit.expired() and (self._stopping or not request.transport or request.transport.is_closing()):
                limit.reschedule(0)
