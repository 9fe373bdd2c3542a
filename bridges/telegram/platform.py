"""What the engine sends to Telegram."""

from headrace.bridges.chat import Attachment, Event, Outgoing, Place, Platform
from headrace.bridges.telegram import markup
from headrace.bridges.telegram.api import Api, BadRequestError
from headrace.client.tasks import MAX_FILE_BYTES


class TelegramPlatform(Platform):
    name = "telegram"
    limit = markup.LIMIT
    pace_secs = 1
    max_buttons = 25
    max_file_bytes = MAX_FILE_BYTES
    progress_secs = 4
    how_to_talk = "Write what you want done. In a group, begin with `/ask`, or reply to one of my messages."
    channels_move = True

    def __init__(self, api: Api, webhook_secret: str) -> None:
        self.secrets = (api.token, webhook_secret)
        self._api = api

    def measure(self, text: str) -> int:
        return markup.measure(text)

    async def send(self, message: Outgoing) -> None:
        if message.file:
            await self._api.call("sendDocument", object, message.file, **_where(message.place))
            return
        formatted = markup.formatted(message.text)
        try:
            await self._send_text(message, formatted)
        except BadRequestError:
            if not formatted.entities:
                raise
            await self._send_text(message, markup.plain(message.text))

    async def fetch(self, attachment: Attachment) -> bytes:
        return await self._api.download(attachment.source)

    async def progress(self, event: Event, working: bool) -> None:
        if working:
            await self._api.call("sendChatAction", object, None, **_where(event.place), action="typing")

    async def settle(self, event: Event, outcome: str) -> None:
        where = {"chat_id": event.extra["chat"], "message_id": event.extra["message"]}
        await self._api.call("editMessageReplyMarkup", object, None, **where, reply_markup={"inline_keyboard": []})

    async def _send_text(self, message: Outgoing, formatted: markup.Formatted) -> None:
        buttons = [{"text": label, "callback_data": value} for label, value, _ in message.buttons]
        # A row shares its width, which would cut suggested answers short.
        answers = any(button.style == "plain" for button in message.buttons)
        rows = [[button] for button in buttons] if answers else [buttons]
        await self._api.call(
            "sendMessage",
            object,
            None,
            **_where(message.place),
            text=formatted.text,
            entities=formatted.entities,
            reply_markup={"inline_keyboard": rows} if buttons else None,
            # A preview would have Telegram fetch whatever address the model wrote.
            link_preview_options={"is_disabled": True},
        )


def _where(place: Place) -> dict[str, object]:
    return {"chat_id": place.channel, "message_thread_id": place.thread}
