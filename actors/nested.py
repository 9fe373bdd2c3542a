"""Calls that code makes from within a call. The supervisor orders and journals them like any other."""

import asyncio
from contextlib import aclosing
from typing import Any

from headrace import ids, subjects
from headrace.bus import reader
from headrace.messages.base import MAX_DEPTH, encode, too_deep
from headrace.messages.entries import Deliver, Entry, Requested
from headrace.messages.history import ToolResult
from headrace.store.deployment import Deployment


class Nested:
    def __init__(self, deployment: Deployment, order: Entry, call: str, role: subjects.Role, pool: str) -> None:
        self._deployment = deployment
        self._order = order
        self._call = call
        self._role: subjects.Role = role
        self._pool = pool
        self._key = ""
        self._after = order.seq
        self._one_at_a_time = asyncio.Lock()

    async def call(self, tool: str, arguments: dict[str, Any]) -> ToolResult:
        """Code that runs again and asks for the same things in the same order gets the stored results."""
        if too_deep(arguments):
            return ToolResult(f"The arguments are nested more than {MAX_DEPTH} deep.", "invalid")
        async with self._one_at_a_time:
            return await self._request(tool, arguments)

    async def _request(self, tool: str, arguments: dict[str, Any]) -> ToolResult:
        bus, names, journal = self._deployment.bus, self._deployment.names, self._deployment.journal
        run = self._order.run
        # Chained, so that after one difference from an earlier attempt nothing counts as asked for already.
        key = self._key = ids.digest(encode([self._key, tool, arguments]))[:12]
        request = Requested(self._call, key, tool, arguments)
        await journal.push(run, subjects.request_lane(self._role, self._pool), request)
        subject = names.entry(run, subjects.delivery_lane(self._role, self._pool))
        stream = names.run_stream(names.shard(run))
        if bus.may_read(stream):
            scan = reader.scan(bus, stream, subject, self._after, follow=True)
        else:  # An executor's key. A run's code is there one call at a time, so the newest delivery is its own.
            scan = reader.newest(bus, stream, subject, self._after)
        async with aclosing(scan) as deliveries:
            async for stored in deliveries:
                body = (await journal.decode(stored)).body
                if isinstance(body, Deliver) and (body.call, body.key) == (self._call, key):
                    self._after = stored.seq
                    return body.result
        raise AssertionError("A scan that follows has no end.")
