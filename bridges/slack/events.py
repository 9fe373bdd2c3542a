"""Slack's payloads, which are the same over HTTP and over a socket, as the engine's events."""

import msgspec
from msgspec import Struct

from headrace.bridges.chat import Attachment, Event, Inbox, Place
from headrace.bridges.slack import markup
from headrace.bridges.slack.api import Api

_STORE_SECS = 2.8
"""Slack waits for 3."""
_FROM_PEOPLE = (None, "file_share", "thread_broadcast")


class _File(Struct):
    name: str | None = None
    mimetype: str | None = None
    size: int = 0
    url_private: str = ""


class _Message(Struct):
    ts: str
    type: str = ""
    channel: str = ""
    user: str | None = None
    text: str = ""
    thread_ts: str | None = None
    subtype: str | None = None
    bot_id: str | None = None
    edited: object = None
    """An edit that has a mention comes as an `app_mention`, with no subtype."""
    files: tuple[_File, ...] = ()


class _Callback(Struct, tag="event_callback"):
    event: _Message


class _Named(Struct):
    id: str


class _Action(Struct):
    action_ts: str
    value: str


class _Actions(Struct, tag="block_actions"):
    user: _Named
    channel: _Named
    message: _Message
    actions: tuple[_Action]


_decode = msgspec.json.Decoder(_Callback | _Actions).decode


def is_direct(channel: str) -> bool:
    return channel.startswith("D")


class Listener:
    def __init__(self, api: Api, inbox: Inbox) -> None:
        self._api = api
        self._inbox = inbox

    async def hear(self, payload: bytes) -> bool:
        """Whether Slack may be acknowledged. If not, it sends the payload again."""
        try:
            parsed = _decode(payload)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return True  # Not a kind that the bridge acts on.
        return await self._inbox.within(_STORE_SECS, self._store(parsed))

    async def _store(self, parsed: _Callback | _Actions) -> None:
        if isinstance(parsed, _Actions):
            await self._inbox.accept(_press(parsed))
        elif event := _said(parsed.event, (await self._api.identity()).user_id):
            await self._inbox.accept(event)


def _said(message: _Message, bot: str) -> Event | None:
    """A mention comes twice, as `app_mention` and as `message`. Both give the same event."""
    if message.type not in ("message", "app_mention") or message.subtype not in _FROM_PEOPLE or message.edited:
        return None
    if message.bot_id or not message.channel or not message.user or message.user == bot:
        return None
    addressed = is_direct(message.channel) or markup.mentions(message.text, bot)
    if not addressed and message.text.startswith(("<@", "<!subteam^")):  # It is for someone else.
        return None
    return Event(
        key=f"{message.channel} {message.ts}",
        place=_place(message.channel, message),
        user=message.user,
        text=markup.from_slack(message.text, bot),
        addressed=addressed,
        attachments=tuple(Attachment(f.name or "file", f.url_private, f.mimetype, f.size) for f in message.files),
        extra={"ts": message.ts},
    )


def _press(press: _Actions) -> Event:
    (action,) = press.actions
    return Event(
        key=f"press {press.user.id} {action.action_ts}",
        place=_place(press.channel.id, press.message),
        user=press.user.id,
        pressed=action.value,
        extra={"ts": press.message.ts, "text": press.message.text},
    )


def _place(channel: str, message: _Message) -> Place:
    """In a channel, each message opens a thread. A direct chat is one conversation."""
    return Place(channel, message.thread_ts or (None if is_direct(channel) else message.ts))
