"""Inbound events: stored first, and then handled in the order of their thread."""

import asyncio
import logging
from collections.abc import Awaitable

from msgspec import structs

from headrace import ids
from headrace.bridges.chat import albums
from headrace.bridges.chat.conversation import Conversation
from headrace.bridges.chat.lines import Cursor, Lines
from headrace.bridges.chat.platform import Event
from headrace.bridges.chat.records import Memo, Received, decoded, moved_key, spoken_key, thread_key
from headrace.bridges.chat.scene import Scene
from headrace.bus.jetstream import Stored
from headrace.bus.queues import Queue
from headrace.errors import DamagedError, HeadraceError, UsageError
from headrace.messages.base import FORMAT

log = logging.getLogger("headrace")

_ADVICE_SECS = 3600
"""A stranger is told once in this time in each thread."""


class Inbox:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene

    async def accept(self, event: Event) -> bool:
        """Store the event. Acknowledge it to the platform when this returns, and not if it raises.

        False for a copy of an earlier event, and for talk that is not meant for the agent.
        """
        if (home := await self._scene.home(event.place)) != event.place:
            event = structs.replace(event, place=home, routes=(*event.routes, event.place.channel))
        records, line = self._scene.records, f"in.{ids.key(str(event.place))}"
        if event.album and event.addressed:
            await records.add(albums.album_key(event), Memo(FORMAT))
        elif event.album:
            if not await records.last(albums.album_key(event)):
                return False
        elif not (event.addressed or await records.last(thread_key(event.place)) or await records.next(f"{line}.*", 0)):
            return False
        return await records.add(f"{line}.{ids.key(event.key)}", Received(FORMAT, event)) is not None

    async def within(self, secs: float, storing: Awaitable[object]) -> bool:
        """Whether `storing` got done in the time that the platform waits. If not, the cause is logged."""
        try:
            async with asyncio.timeout(secs):
                await storing
        except (TimeoutError, HeadraceError) as error:
            why = str(error) or f"It took over {secs:g} s."
            log.warning("The %s bridge does not acknowledge an event. %s", self._scene.platform.name, why)
            return False
        return True

    async def moved(self, channel: str, to: str) -> None:
        """The platform gave a channel a new id. Its conversations go on, and both ids name it."""
        await self._scene.records.add(moved_key(to), Memo(FORMAT, channel))

    async def allows(self, event: Event) -> bool:
        allow = {user.strip().casefold() for user in self._scene.settings.allow}
        return "*" in allow or event.user.casefold() in allow or await self._scene.platform.permits(event)

    def queue(self) -> Queue:
        return Lines(self._scene.records, "in", self._handle, self._give_up, self._scene.platform.secrets).queue()

    async def _handle(self, stored: Stored, cursor: Cursor) -> None:
        records, event = self._scene.records, decoded(stored, Received).event
        if not await self.allows(event):
            if event.addressed:
                advice = self._scene.platform.access_advice(event)
                await records.notice(event.place, advice, f"{event.user} {stored.at // _ADVICE_SECS}")
            return
        await records.add(spoken_key(event.place), Memo(FORMAT))
        try:
            if whole := await albums.whole(records, stored, event) if event.album else event:
                await Conversation(self._scene, whole, stored.seq, cursor).respond()
        except UsageError as error:
            await records.notice(event.place, str(error), event.key)

    async def _give_up(self, stored: Stored, cursor: Cursor, why: str) -> None:
        try:
            event = decoded(stored, Received).event
        except DamagedError:
            return
        if event.addressed or await self._scene.records.last(thread_key(event.place)):
            await self._scene.records.notice(event.place, f"That did not reach the agent. {why}", event.key)
