"""Long polling. Telegram ends a poll when another begins, so one replica polls at a time."""

import asyncio
import logging

import msgspec

from headrace.bridges import chat
from headrace.bridges.telegram.api import Api, ConflictError
from headrace.bridges.telegram.updates import KINDS, Listener

log = logging.getLogger("headrace")

CONFLICT_SECS = 5.0
POLL_SECS = 25
_DEAF = "Telegram cannot be polled."


class _Numbered(msgspec.Struct):
    update_id: int


async def poll(api: Api, listener: Listener, troubles: dict[str, str]) -> None:
    """Until something else polls too. That may be a replica which took over, so this one then gives way."""

    async def listen() -> None:
        offset, secs = None, 0  # The first poll comes back at once, to show that it works.
        while True:
            try:
                updates = await api.call(
                    "getUpdates", list[msgspec.Raw], offset=offset, timeout=secs, allowed_updates=KINDS
                )
            except ConflictError as error:
                troubles["telegram"] = f"{_DEAF} Another program polls with this token. {error}"
                log.warning("%s", troubles["telegram"])
                return await asyncio.sleep(CONFLICT_SECS)
            troubles.pop("telegram", None)
            # An offset confirms all below it. Ids can start anew lower down, so it is given once and never kept.
            offset, secs = None, POLL_SECS
            for update in updates:
                if not await listener.hear(bytes(update)):
                    raise chat.TemporaryError("An update cannot be stored, so it stays at Telegram.")
                offset = msgspec.json.decode(update, type=_Numbered).update_id + 1

    try:
        await chat.keep_trying(listen, troubles, "telegram", _DEAF)
    finally:
        troubles.pop("telegram", None)
