"""A file's owner: it catches up before each query, and now and then without one."""

import asyncio
import logging
import math
import time
from contextlib import suppress

from headrace.actors.recorder.file import FileLostError, RecordsFile
from headrace.actors.recorder.ingest import BATCH_ENTRIES, Ingest
from headrace.errors import HeadraceError
from headrace.messages.sql import Query
from headrace.store.deployment import Deployment
from headrace.store.records import wire

log = logging.getLogger("headrace")

_LOOK_SECS = 5
_LAG_SECS = 60
"""Less than a batch waits this long, unless a query comes."""
_IDLE_SECS = 30
_GRACE_SECS = 2
"""For a query to notice that it was interrupted."""


class Recorder:
    def __init__(self, deployment: Deployment, file: RecordsFile, batch_entries: int = BATCH_ENTRIES) -> None:
        self._file = file
        self._ingest = Ingest(deployment, file, batch_entries)
        self._turn = asyncio.Lock()
        self._slots = asyncio.Semaphore(wire.MAX_PARALLEL_QUERIES)
        self._queries = 0
        self._current_at = self._used_at = -math.inf

    async def answer(self, query: Query) -> bytes:
        """`Rows` in JSON, over all that was stored before now."""
        asked_at = time.monotonic()
        self._queries += 1
        try:
            with suppress(FileLostError):
                return await self._answer(query, asked_at)
            return await self._answer(query, time.monotonic())
        finally:
            self._queries -= 1
            self._used_at = time.monotonic()

    async def catch_up(self, to: float = math.inf) -> None:
        """Those who ask while one catch-up runs share the next."""
        async with self._turn:
            if self._current_at <= to or not self._file.pid:
                self._current_at, began_at = -math.inf, time.monotonic()
                try:
                    await self._ingest.catch_up()
                except FileLostError as error:
                    log.info("%s It is opened again.", error)
                    await self._ingest.catch_up()
                self._current_at, self._used_at = began_at, time.monotonic()

    async def keep_up(self, troubles: dict[str, str]) -> None:
        """For ever. This only shortens the wait of a later query, so it takes the cheapest way: large batches."""
        level_at = time.monotonic()
        while True:
            await asyncio.sleep(_LOOK_SECS)
            try:
                backlog = await self._ingest.backlog()
                if not backlog:
                    level_at = time.monotonic()
                elif backlog >= BATCH_ENTRIES or time.monotonic() - level_at >= _LAG_SECS:
                    await self.catch_up()
                    level_at = time.monotonic()
                await self.rest(_IDLE_SECS)
                troubles.pop("recorder", None)
            except Exception as error:
                log.warning("The recorder is behind. %s", error, exc_info=not isinstance(error, HeadraceError))
                troubles["recorder"] = "It cannot catch up with the runs. Its log says why."
                await asyncio.sleep(_LAG_SECS)

    async def rest(self, idle_secs: float = 0) -> None:
        """Let go of DuckDB and of the runs in memory, if neither was used for so long."""
        async with self._turn:
            if not self._queries and time.monotonic() - self._used_at >= idle_secs:
                self._ingest.rest()
                await self._file.rest()

    async def _answer(self, query: Query, asked_at: float) -> bytes:
        async with self._slots:
            await self.catch_up(asked_at)
            try:
                async with asyncio.timeout(query.timeout_secs + _GRACE_SECS):
                    return await self._file.perform(wire.Select(query))
            except TimeoutError:
                await self._file.kill()
                raise query.too_slow() from None
