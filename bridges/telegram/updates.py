"""Telegram's updates, which are the same from a webhook and from a poll, as the engine's events."""

import asyncio
import logging
import re
from contextlib import suppress

import msgspec
from msgspec import Struct, field

from headrace.bridges.chat import Attachment, Event, Inbox, Place
from headrace.bridges.chat.wording import ASK, COMMANDS
from headrace.bridges.telegram.api import Api, Bot
from headrace.bridges.telegram.markup import Entity
from headrace.errors import HeadraceError

log = logging.getLogger("headrace")

KINDS = ("message", "callback_query")

_STORE_SECS = 10
_ANSWER_SECS = 3
_COMMAND = re.compile(r"/(\w+)(?:@(\w+))?(?:\s+(.*))?", re.DOTALL | re.ASCII)


class _Party(Struct):
    id: int
    type: str = ""
    is_bot: bool = False


class _File(Struct):
    file_id: str
    file_name: str | None = None
    mime_type: str | None = None
    file_size: int = 0


class _Message(Struct):
    message_id: int
    chat: _Party
    sender: _Party | None = field(name="from", default=None)
    sender_chat: _Party | None = None
    message_thread_id: int | None = None
    is_topic_message: bool = False
    is_automatic_forward: bool = False
    forward_origin: object = None
    reply_to_message: "_Message | None" = None
    forum_topic_created: object = None
    migrate_to_chat_id: int | None = None
    migrate_from_chat_id: int | None = None
    media_group_id: str | None = None
    text: str = ""
    entities: tuple[Entity, ...] = ()
    caption: str = ""
    caption_entities: tuple[Entity, ...] = ()
    photo: tuple[_File, ...] = ()
    document: _File | None = None
    audio: _File | None = None
    voice: _File | None = None
    video: _File | None = None
    video_note: _File | None = None


class _Press(Struct):
    id: str
    sender: _Party = field(name="from")
    message: _Message
    data: str


class _Update(Struct):
    update_id: int
    message: _Message | None = None
    callback_query: _Press | None = None


class Listener:
    def __init__(self, api: Api, inbox: Inbox) -> None:
        self._api = api
        self._inbox = inbox

    async def hear(self, payload: bytes) -> bool:
        """Whether Telegram may be acknowledged. If not, it gives the update again."""
        try:
            update = msgspec.json.decode(payload, type=_Update)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            log.info("An update from Telegram is not of a kind that the bridge acts on: %s", error)
            return True
        stored = await self._inbox.within(_STORE_SECS, self._store(update))
        if stored and update.callback_query:
            with suppress(HeadraceError, TimeoutError):  # This only stops the button from spinning.
                async with asyncio.timeout(_ANSWER_SECS):
                    await self._api.call("answerCallbackQuery", object, callback_query_id=update.callback_query.id)
        return stored

    async def _store(self, update: _Update) -> None:
        message = update.message
        if press := update.callback_query:
            place = _place(press.message)
            extra = {"chat": place.channel, "message": str(press.message.message_id)}
            await self._inbox.accept(
                Event(f"press {press.id}", place, str(press.sender.id), pressed=press.data, extra=extra)
            )
        elif message and (message.migrate_to_chat_id or message.migrate_from_chat_id):
            old, new = message.migrate_from_chat_id or message.chat.id, message.migrate_to_chat_id or message.chat.id
            await self._inbox.moved(str(old), str(new))
        elif message and (event := _said(update.update_id, message, await self._api.bot())):
            await self._inbox.accept(event)


def _said(update_id: int, message: _Message, bot: Bot) -> Event | None:
    sender = message.sender_chat or message.sender  # With the first, the second is a stand-in that many share.
    if sender is None or sender.is_bot or message.is_automatic_forward:
        return None
    # Every message in a topic counts as a reply to the one that made the topic.
    quoted = message.reply_to_message
    quoted = quoted if quoted and quoted.forum_topic_created is None else None
    to_bot = bool(quoted and quoted.sender and quoted.sender.id == bot.id)
    (text, mentioned), files = _text(message, bot), _files(message)
    if message.forward_origin:  # Its words are not the sender's, so they neither call on the bot nor command it.
        if message.chat.type != "private":
            return None
        text = text and f"Forwarded:{_quotation(text)}"
    addressed = mentioned or to_bot or message.chat.type == "private"
    if command := _COMMAND.fullmatch(text):
        name, target, words = command[1].lower(), command[2], command[3] or ""
        if target and target.lower() != bot.username.lower():
            return None
        known = {ASK: words, "start": "/help"} | {each: f"/{each} {words}" for each in COMMANDS}
        text, addressed = known.get(name, f"/{command[1]} {words}").strip(), addressed or bool(target) or name in known
    if not (addressed or message.media_group_id) or not (text or files or command or mentioned):
        return None  # A group is one long conversation, so its other talk must stay out.
    if quoted and not to_bot and not text.startswith(("/", "!")):
        quote = _quotation(_text(quoted, bot)[0])
        text, files = f"{text}\n\nIn reply to:{quote}".strip() if quote else text, files + _files(quoted)
    return Event(
        key=f"{bot.id} {update_id} {message.message_id}",  # After a quiet week, update ids start anew at random.
        place=_place(message),
        user=str(sender.id),
        text=text,
        addressed=addressed,
        attachments=files,
        album=message.media_group_id,
    )


def _quotation(text: str) -> str:
    return "".join(f"\n> {line}" for line in text.splitlines())


def _text(message: _Message, bot: Bot) -> tuple[str, bool]:
    """With its code blocks and links written out, and without the bot's name. And whether that was in it."""
    units = (message.text or message.caption).encode("utf-16-le")
    pieces, at, mentioned = [], 0, False
    for entity in sorted(message.entities or message.caption_entities, key=lambda entity: entity.offset):
        start, end = 2 * entity.offset, 2 * (entity.offset + entity.length)
        inner = units[start:end].decode("utf-16-le", "replace")
        if start < at:
            continue
        if entity.type == "mention" and inner[1:].lower() == bot.username.lower():
            inner, mentioned = "", True
        elif entity.type == "text_link":
            inner = f"{inner} ({entity.url})"
        elif entity.type == "pre":
            inner = f"\n```{entity.language or ''}\n{inner}\n```\n"
        else:
            continue
        pieces += [units[at:start].decode("utf-16-le", "replace"), inner]
        at = end
    return "".join([*pieces, units[at:].decode("utf-16-le", "replace")]).strip(), mentioned


def _files(message: _Message) -> tuple[Attachment, ...]:
    kinds = (
        (message.photo[-1] if message.photo else None, "jpg", "image/jpeg"),  # The largest of its sizes.
        (message.document, "bin", None),
        (message.audio, "mp3", None),
        (message.voice, "ogg", "audio/ogg"),
        (message.video or message.video_note, "mp4", "video/mp4"),
    )
    return tuple(
        Attachment(
            file.file_name or f"{message.message_id}.{ending}", file.file_id, file.mime_type or kind, file.file_size
        )
        for file, ending, kind in kinds
        if file
    )


def _place(message: _Message) -> Place:
    """A chain of replies has a thread id too, and so may the General topic. Telegram takes neither back."""
    topic = message.message_thread_id if message.is_topic_message else None
    general = topic == 1 and message.chat.type != "private"
    return Place(str(message.chat.id), str(topic) if topic and not general else None)
