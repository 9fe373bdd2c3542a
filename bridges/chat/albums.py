"""Files that a person sent together, and that the platform delivers as one message each."""

import asyncio
import time

from msgspec import structs

from headrace.bridges.chat.platform import Event
from headrace.bridges.chat.records import Memo, Received, Records, decoded, memo_key
from headrace.bus.jetstream import Stored
from headrace.messages.base import FORMAT

QUIET_SECS = 1.0
"""Nothing marks an album's last message, so it is over after this much silence."""


def album_key(event: Event) -> str:
    return memo_key("album", str(event.place), event.user, event.album or "")


async def whole(records: Records, stored: Stored, event: Event) -> Event | None:
    """The event with the rest of its album, or None if an earlier event has taken this one along."""
    key = album_key(event)
    memo = await records.get(key, Memo)
    first, last = map(int, memo.text.split()) if memo and memo.text else (0, 0)
    if first < stored.seq <= last:
        return None
    decided, line = first == stored.seq, ".".join(records.tokens(stored)[:2])
    events, end, seen = [event], stored.seq, stored.seq
    until = min(stored.at, time.time()) + QUIET_SECS
    while not (decided and seen >= last):
        if item := await records.next(f"{line}.>", seen):
            other, seen = decoded(item, Received).event, item.seq
            if other.album and album_key(other) == key:
                events.append(other)
                end, until = seen, min(item.at, time.time()) + QUIET_SECS
        elif time.time() >= until:
            break
        else:
            await asyncio.sleep(until - time.time())
    await records.put(key, Memo(FORMAT, f"{stored.seq} {end}"))
    return structs.replace(
        event,
        text="\n".join(each.text for each in events if each.text),
        attachments=tuple(file for each in events for file in each.attachments),
    )
