"""Text from a call in progress, for whoever is watching."""

import asyncio

from headrace.bus.jetstream import Bus
from headrace.messages.base import encode
from headrace.messages.live import Delta
from headrace.subjects import Role, Subjects

COALESCE_SECS = 0.03
_MAX_DELTA_CHARS = 8192


class LiveText:
    """Gathers small writes into a few core NATS messages."""

    def __init__(self, bus: Bus, names: Subjects, run: str, call: str, role: Role) -> None:
        self._bus = bus
        self._subject = names.live(run)
        self._run = run
        self._call = call
        self._role = role
        self._offset = 0
        self._parts: list[str] = []
        self._sender: asyncio.Task[None] | None = None

    def write(self, text: str) -> None:
        if text:
            self._parts.append(text)
            self._sender = self._sender or asyncio.create_task(self._send_soon())

    def restart(self) -> None:
        """What was written so far is void: a new attempt begins."""
        self._parts.clear()
        self._offset = 0

    async def close(self) -> None:
        if self._sender:
            self._sender.cancel()
            await self._send()

    async def _send_soon(self) -> None:
        await asyncio.sleep(COALESCE_SECS)
        self._sender = None
        await self._send()

    async def _send(self) -> None:
        text, offset = "".join(self._parts), self._offset
        self._parts.clear()
        self._offset += len(text)
        for start in range(0, len(text), _MAX_DELTA_CHARS):
            delta = Delta(self._run, self._call, self._role, offset + start, text[start : start + _MAX_DELTA_CHARS])
            await self._bus.send(self._subject, encode(delta))
