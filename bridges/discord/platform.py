"""What the engine sends to Discord: always as the bot, since an interaction's token lasts only 15 minutes."""

import logging

from msgspec import Struct

from headrace.bridges.chat import Attachment, Event, Outgoing, PermanentError, Place, Platform, utf16_units
from headrace.bridges.discord.api import Api, RefusedError
from headrace.bridges.discord.interactions import Named
from headrace.messages.bridges import Discord

log = logging.getLogger("headrace")

NO_PINGS: dict[str, object] = {"allowed_mentions": {"parse": []}}
NO_PREVIEWS = 1 << 2
"""A preview would have Discord fetch whatever address the model wrote."""

_STYLES = {"plain": 2, "approve": 3, "deny": 4}
_PRIMARY = 1
_ROW = 5
_THREAD_NAME_CHARS = 50
_HAS_THREAD = 160004
_KNOWN_THREADS = 10_000


class _Channel(Struct):
    parent_id: str | None = None


class DiscordPlatform(Platform):
    name = "discord"
    limit = 2000
    pace_secs = 1
    max_buttons = 24
    """Five rows of five, less the one that opens a form."""
    max_file_bytes = 10 << 20
    progress_secs = 8
    how_to_talk = "Use `/ask` to say what you want done, to go on or to change course. I cannot see other messages."

    def __init__(self, api: Api, settings: Discord) -> None:
        self.secrets = (api.token,)
        self._api = api
        self._roles = {role.strip() for role in settings.roles}
        self._threads: set[Place] = set()

    def measure(self, text: str) -> int:
        return utf16_units(text)

    async def send(self, message: Outgoing) -> str | None:
        await self._check_thread(message.place)
        body = NO_PINGS | {"flags": NO_PREVIEWS, "nonce": message.key, "enforce_nonce": True}
        if message.file:
            body["attachments"] = [{"id": 0, "filename": message.file.name}]
        else:
            body |= {"content": message.text, "components": _rows(message)}
        messages = f"{_channel(message.place)}/messages"
        posted = (await self._api.call("POST", messages, body, message.file)).json(Named)
        if not message.opens:
            return None
        name = " ".join(message.text.replace("`", " ").split())[:_THREAD_NAME_CHARS] or "Conversation"
        try:
            await self._api.call("POST", f"{messages}/{posted.id}/threads", {"name": name})
        except RefusedError as error:
            if error.code != _HAS_THREAD:
                log.info("No thread is opened in %s, so the conversation goes on there. %s", message.place, error)
                return None
        return posted.id  # A thread has the id of the message that opens it.

    async def permits(self, event: Event) -> bool:
        return not self._roles.isdisjoint(event.extra["roles"].split())

    async def fetch(self, attachment: Attachment) -> bytes:
        return await self._api.download(attachment.source)

    async def progress(self, event: Event, working: bool) -> None:
        if working:
            await self._api.call("POST", f"{_channel(event.place)}/typing")

    async def settle(self, event: Event, outcome: str) -> None:
        if event.extra["message"]:
            await self._api.call("PATCH", event.extra["message"], NO_PINGS | {"components": []})

    async def _check_thread(self, place: Place) -> None:
        """The engine has judged the channel. A thread is a channel too, so its id alone could lead anywhere."""
        if not place.thread or place in self._threads:
            return
        if (await self._api.call("GET", _channel(place))).json(_Channel).parent_id != place.channel:
            raise PermanentError(f"{place.thread} is not a thread of the channel {place.channel}.")
        if len(self._threads) >= _KNOWN_THREADS:
            self._threads.clear()
        self._threads.add(place)


def _channel(place: Place) -> str:
    """A destination is anyone's text, and must not become another path."""
    channel = place.thread or place.channel
    if not (channel.isascii() and channel.isdecimal()):
        raise PermanentError(f"{place} is not a place in Discord. Write CHANNEL or CHANNEL/THREAD, with numeric ids.")
    return f"channels/{channel}"


def _rows(message: Outgoing) -> list[object]:
    labelled = [(label, value, _STYLES[style]) for label, value, style in message.buttons]
    labelled += [("Write an answer", message.question, _PRIMARY)] if message.question else []
    buttons = [{"type": 2, "label": label, "custom_id": value, "style": style} for label, value, style in labelled]
    return [{"type": 1, "components": buttons[at : at + _ROW]} for at in range(0, len(buttons), _ROW)]
