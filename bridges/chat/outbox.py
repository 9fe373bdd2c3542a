"""Replies and notices, posted part by part in the order of their channel.

Cutting a long text can take a second, so that is done off the event loop, where acknowledgements have deadlines.
"""

import asyncio
from contextlib import suppress

import msgspec

from headrace import ids, subjects
from headrace.bridges.chat import wording
from headrace.bridges.chat.failures import PermanentError, described
from headrace.bridges.chat.files import attachment
from headrace.bridges.chat.lines import Cursor, Lines
from headrace.bridges.chat.platform import Outgoing, Place
from headrace.bridges.chat.records import (
    Asked,
    Binding,
    Memo,
    Reply,
    asked_key,
    decoded,
    memo_key,
    spoken_key,
    thread_key,
)
from headrace.bridges.chat.scene import Scene, matches
from headrace.bridges.chat.wording import Part
from headrace.bus.jetstream import Stored
from headrace.bus.queues import Queue
from headrace.errors import DamagedError
from headrace.messages.base import FORMAT
from headrace.messages.posts import Post, Undelivered
from headrace.messages.wire import Result


class Outbox:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._records = scene.records
        self._platform = scene.platform
        self._pace_secs = scene.platform.pace_secs if scene.settings.pace_secs is None else scene.settings.pace_secs

    def queue(self) -> Queue:
        return Lines(self._records, "out", self._deliver, self._give_up, self._platform.secrets).queue()

    async def _deliver(self, stored: Stored, cursor: Cursor) -> None:
        item = self._item(stored)
        named = self._platform.place(item.place)
        place = await self._scene.home(named)
        listed = any(matches(pattern, [place.channel, named.channel]) for pattern in self._scene.settings.post_to)
        if not (listed or self._records.tokens(stored)[2] == "notice" or await self._records.last(spoken_key(place))):
            raise PermanentError(
                f"The bridge may not post in {place.channel}. Speak to it there, or add that channel to "
                f"`post_to` under [bridges.{self._platform.name}]."
            )
        match item:
            case Post():
                parts = await asyncio.to_thread(wording.text_parts, self._platform, item.text)
                await self._post(stored, cursor, place, parts, stored.subject, item.run_id, displaces=True)
            case Reply(result=result):
                if result.blob:
                    whole = await self._scene.client.deployment.blobs.get(subjects.OUTPUTS, result.blob)
                    result = msgspec.json.decode(whole, type=Result)
                compose = self._requests if result.state == "waiting" else self._ending
                parts = await compose(stored, cursor, place, result)
                from_outside = result.agent and not result.task_id.startswith(self._scene.task_prefix)
                topic = result.task_id if from_outside else None
                await self._post(stored, cursor, place, parts, topic, result.run_id, displaces=listed)

    async def _requests(self, stored: Stored, cursor: Cursor, place: Place, result: Result) -> list[Part]:
        """Those that are still open, and that no earlier result has posted."""
        if cursor.position.note is None:
            open_now = (await self._scene.client.show(result.run_id)).requests
            await cursor.save(note=" ".join(request.request_id for request in open_now))
        parts: list[Part] = []
        for request in result.requests:
            if request.request_id in (cursor.position.note or "").split():
                asked = Asked(FORMAT, result.run_id, stored.seq, request.options, wording.is_cut(request))
                if (await self._records.first(asked_key(place, request.request_id), asked)).by == stored.seq:
                    parts += await asyncio.to_thread(wording.request_parts, self._platform, request, result.run_id)
        return parts

    async def _ending(self, stored: Stored, cursor: Cursor, place: Place, result: Result) -> list[Part]:
        if cursor.position.note is None and not cursor.position.part:
            try:
                conclusion = await self._platform.conclude(place, result)
            except PermanentError as error:  # The answer is still worth having.
                conclusion = described(error, self._platform.secrets)
            if conclusion:
                await cursor.save(note=conclusion)
        return await asyncio.to_thread(wording.ending_parts, self._platform, result, cursor.position.note or "")

    async def _post(
        self,
        stored: Stored,
        cursor: Cursor,
        place: Place,
        parts: list[Part],
        topic: str | None,
        run_id: str | None,
        *,
        displaces: bool,
    ) -> None:
        """What has a `topic` did not begin here. All of it stays in one thread, which then continues its run."""
        opened = memo_key("opened", str(place), topic) if topic and not place.thread else None
        if opened and (memo := await self._records.get(opened, Memo)):
            place, opened = Place(place.channel, memo.text), None
        unbound = bool(topic and run_id)
        for number, part in list(enumerate(parts))[cursor.position.part :]:
            await cursor.pause()
            text, file = part.text, None
            if part.path and run_id:
                text, file = await attachment(self._scene.client, run_id, part.path, self._platform.max_file_bytes)
                text = text and wording.text_parts(self._platform, text)[0].text
            key = ids.key(f"{stored.subject} {number}")[:24]
            opens = bool(opened and unbound)
            message = Outgoing(
                place, key, number, stored.at, cursor.in_doubt, text, part.buttons, file, part.question, opens
            )
            thread = await self._platform.send(message)
            if opened and thread:
                place = Place(place.channel, thread)
            if unbound and run_id:
                await self._bind(place, run_id, displaces)
            if opened and thread:
                await self._records.put(opened, Memo(FORMAT, thread))
            opened, unbound = None, False
            await cursor.step_done(self._pace_secs)

    async def _bind(self, place: Place, run_id: str, displaces: bool) -> None:
        """Any submitter can name a thread in `reply_to`, and must not thereby get what its people write next."""
        binding = Binding(FORMAT, run_id)
        if (await self._records.first(thread_key(place), binding)).run == run_id:
            return
        if displaces:
            await self._records.put(thread_key(place), binding)
        else:
            text = (
                f"That came from run {run_id}, which is not part of this conversation. "
                "What you write here does not go to it."
            )
            await self._records.notice(place, text, f"apart {run_id}")

    async def _give_up(self, stored: Stored, cursor: Cursor, why: str) -> None:
        with suppress(DamagedError):
            item = self._item(stored)
            if run_id := item.run_id if isinstance(item, Post) else item.result.run_id:
                failure = Undelivered(FORMAT, self._records.destination(item.place), why, cursor.position.part)
                await self._records.add(f"failed.{run_id}.{self._records.tokens(stored)[3]}", failure)
            if isinstance(item, Post) and item.origin:
                text = f"The conversation was not handed over to {self._records.destination(item.place)}. {why}"
                await self._scene.client.post(item.origin, text, stored.subject)

    def _item(self, stored: Stored) -> Post | Reply:
        return decoded(stored, Reply) if self._records.tokens(stored)[2] == "result" else decoded(stored, Post)
