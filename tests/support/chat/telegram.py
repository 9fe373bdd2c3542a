"""Telegram on loopback: its offsets, conflicts, privacy mode, sizes, entities and flood control as documented."""

import asyncio
import json
import re
from contextlib import suppress

from aiohttp import web

from tests.support.chat.double import PAUSES, Double, Fault, Post, RefusedError, Thread
from tests.support.waiting import wait_for

BOT = {"id": 4242, "is_bot": True, "username": "Helper_bot"}
TOKEN, WEBHOOK_SECRET = "4242:dummy-Bot_token", "dummy-webhook_secret"
_KINDS = {"plain": 1001, "routed": 1002, "open": 1003}
_FOUND = re.compile(
    r"(?P<url>https?://\w+\.\w+\S*)|(?P<bot_command>^/\w+(?:@\w+)?)|(?<!\w)(?P<mention>@\w{2,32})", re.A
)


class StatusError(Exception):
    def __init__(self, status, description, **parameters):
        self.answer = {"ok": False, "error_code": status, "description": description, "parameters": parameters}


def units(text):
    return len(text.encode("utf-16-le")) // 2


def found_in(text):
    """The entities that Telegram finds by itself."""
    return [
        {"type": each.lastgroup, "offset": units(text[: each.start()]), "length": units(each[0])}
        for each in _FOUND.finditer(text)
    ]


class TelegramDouble(Double):
    """It is polled. The bot is in privacy mode."""

    name = "telegram"
    members = ("7000000001", "7000000002")
    stranger = "7000000003"
    secrets = (TOKEN, WEBHOOK_SECRET)
    required = "TELEGRAM_BOT_TOKEN"
    pings = "@ann_smith **@bob_smith** [@eve_smith](https://a.example) [x](tg://user?id=7000000001)"
    hears_chatter = False
    sends_once = False

    def __init__(self):
        super().__init__()
        self.privacy = True
        self.webhook = {"url": ""}
        self.waiting = []
        """The updates that are not confirmed."""
        self.update_id = 900_000
        self.polls = []
        """The offset of each."""
        self.conflicts = 0
        self.refuses_entities = False
        self.migrated = {}
        self.files = {}
        self.calls = []
        self._last = None
        self._changed = asyncio.Event()

    @property
    def env(self):
        return {"TELEGRAM_API_URL": self.url, "TELEGRAM_BOT_TOKEN": TOKEN}

    def add_routes(self, router):
        router.add_post("/bot{token}/{method}", self._call)
        router.add_get(f"/file/bot{TOKEN}/documents/{{id}}", self._download)

    def channel(self, kind="plain"):
        return f"-{_KINDS[kind]}{next(self.numbers):09}"

    def glob(self, kind):
        return f"-{_KINDS[kind]}*"

    def say(self, where, text, user=None, *, mention=True, files=(), **more):
        """Several files are an album, whose first message has the caption."""
        thread = where if isinstance(where, Thread) else Thread(where)
        if mention:
            text = re.sub(r"^/\w+", rf"\g<0>@{BOT['username']}", text if text.startswith("/") else f"/ask {text}")
        album = {"media_group_id": str(next(self.numbers))} if len(files) > 1 else {}
        said = [{"document": self.stored(*file)} | album for file in files] or [{}]
        said[0] |= {"caption": text, "caption_entities": found_in(text)} if files else {"text": text}
        said[0] |= {"entities": found_in(text)} if not files else {}
        if mention or "reply_to_message" in more or not self.privacy or not thread.channel.startswith("-"):
            self.send(*({"message": self.message(thread, user) | each | more} for each in said))
        return thread

    def press(self, post, label, user=None):
        press = {"id": str(next(self.numbers)), "from": self._user(user), "chat_instance": "1"}
        self.send({"callback_query": press | {"message": post.raw, "data": post.buttons[label]}})

    def send(self, *updates):
        self._last = [update | {"update_id": self.update_id + number} for number, update in enumerate(updates)]
        self.update_id += len(updates)
        self.repeat()

    def repeat(self):
        self.portal.call(self._offer, self._last)
        wait_for(lambda: not self.waiting)

    def message(self, thread, user=None):
        chat = {"id": int(thread.channel), "type": "supergroup" if thread.channel.startswith("-") else "private"}
        message = {"message_id": next(self.numbers), "date": 1, "chat": chat, "from": self._user(user)}
        if not thread.id:
            return message
        opening = message | {"message_id": int(thread.id), "from": BOT, "forum_topic_created": {"name": "A topic"}}
        return message | {"message_thread_id": int(thread.id), "is_topic_message": True, "reply_to_message": opening}

    def stored(self, name, data):
        self.files[file_id := f"F{next(self.numbers)}"] = data
        return {"file_id": file_id, "file_name": name, "file_size": len(data)}

    def called(self, method):
        return [form for name, form in self.calls if name == method]

    def _user(self, user):
        return {"id": int(user or self.members[0]), "is_bot": False, "first_name": "Someone"}

    def _offer(self, updates):
        self.waiting = self.waiting + updates
        self._changed.set()

    async def _call(self, request):
        method, form = request.match_info["method"], dict(await request.post())
        try:
            if request.match_info["token"] != TOKEN:
                raise StatusError(401, "Unauthorized")
            if moved := self.migrated.get(form.get("chat_id")):
                raise StatusError(400, "Bad Request: group chat was upgraded", migrate_to_chat_id=int(moved))
            result = await getattr(self, f"_{method}")(form)
        except RefusedError as error:
            return web.json_response(StatusError(400, f"Bad Request: {error}").answer, status=400)
        except StatusError as error:
            return web.json_response(error.answer, status=error.answer["error_code"])
        self.calls.append((method, form))
        return web.json_response({"ok": True, "result": True if result is None else result})

    async def _getMe(self, form):
        return BOT | {"can_read_all_group_messages": not self.privacy}

    async def _getWebhookInfo(self, form):
        return {key: value for key, value in self.webhook.items() if key != "secret_token"}

    async def _setWebhook(self, form):
        self.require(form["url"].startswith("https://"), "an HTTPS URL must be provided")
        self.require(re.fullmatch(r"[\w-]{1,256}", form["secret_token"], re.ASCII), "bad secret token")
        self.webhook = form

    async def _setMyCommands(self, form):
        for each in json.loads(form["commands"]):
            valid = re.fullmatch("[a-z0-9_]{1,32}", each["command"]) and 0 < len(each["description"]) <= 256
            self.require(valid, "BOT_COMMAND_INVALID")

    async def _getUpdates(self, form):
        if self.webhook["url"]:
            raise StatusError(409, "Conflict: can't use getUpdates method while webhook is active")
        self.require({"message", "callback_query"} <= set(json.loads(form["allowed_updates"])), "updates are left out")
        self.waiting = [each for each in self.waiting if each["update_id"] >= int(form.get("offset", 0))]
        self._changed.set()
        self._changed = changed = asyncio.Event()
        self.polls.append(form.get("offset"))
        if not self.waiting:
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), int(form.get("timeout", 0)))
        if changed is not self._changed:
            self.conflicts += 1
            raise StatusError(409, "Conflict: terminated by other getUpdates request")
        return self.waiting[:100]

    def _try(self, form):
        fault = self.next_fault(form["chat_id"])
        if fault in PAUSES:
            raise StatusError(429, "Too Many Requests", retry_after=PAUSES[fault])
        if fault is Fault.BROKEN:
            raise StatusError(500, f"Internal Server Error at /bot{TOKEN}")
        if fault is Fault.REFUSED:
            raise StatusError(403, f"Forbidden: bot {TOKEN} was kicked from the supergroup chat")
        self.require(form.get("message_thread_id") != "1", "message thread not found")
        return Thread(form["chat_id"], form.get("message_thread_id")), fault

    async def _sendMessage(self, form):
        text, entities = form["text"], json.loads(form.get("entities", "[]"))
        if entities and self.refuses_entities:
            raise RefusedError("entity URL is invalid")
        thread, fault = self._try(form)
        self.require(text.strip() and units(text) <= 4096, "message is empty or too long")
        self.require("parse_mode" not in form, "markup would be parsed")
        self.require(json.loads(form["link_preview_options"])["is_disabled"], "links would be fetched")
        self.check_entities(text, entities)
        raw = self.message(thread) | {"from": BOT, "text": text, "entities": entities}
        await self.record(Post(thread, _as_read(text, entities), self._buttons(form), raw=raw), fault)
        return raw

    def check_entities(self, text, entities):
        self.require(len(entities) <= 100, "entities would be ignored")
        spans = [(range(each["offset"], each["offset"] + each["length"]), each) for each in entities]
        self.require(all(span and span.start >= 0 and span.stop <= units(text) for span, _ in spans), "bad entity")
        self.require(all(each.get("url", "http").startswith("http") for each in entities), "a ping")
        code = [span for span, each in spans if each["type"] in ("code", "pre")]
        mentions = [each["offset"] for each in found_in(text) if each["type"] == "mention"]
        self.require(all(any(at in span for span in code) for at in mentions), "a ping")

    def _buttons(self, form):
        rows = json.loads(form.get("reply_markup", '{"inline_keyboard": []}'))["inline_keyboard"]
        buttons = {button["text"]: button["callback_data"] for row in rows for button in row}
        self.require(all(0 < len(data.encode()) <= 64 for data in buttons.values()), "BUTTON_DATA_INVALID")
        return buttons

    async def _sendDocument(self, form):
        thread, fault = self._try(form)
        await self.record(Post(thread, file=(form["document"].filename, form["document"].file.read())), fault)
        form["document"].file.close()

    async def _editMessageReplyMarkup(self, form):
        posts = self.posted(form["chat_id"])
        (post,) = [post for post in posts if post.raw and post.raw["message_id"] == int(form["message_id"])]
        if post.buttons == self._buttons(form):
            raise RefusedError("message is not modified")
        post.buttons = self._buttons(form)

    async def _answerCallbackQuery(self, form):
        self.require(form["callback_query_id"].isdecimal(), "query ID is invalid")

    async def _sendChatAction(self, form):
        self.require(form["action"] == "typing", "wrong parameter action")

    async def _getFile(self, form):
        if len(self.files[form["file_id"]]) > 20 << 20:
            raise RefusedError("file is too big")
        return {"file_id": form["file_id"], "file_path": f"documents/{form['file_id']}"}

    async def _download(self, request):
        if (data := self.files[request.match_info["id"]]) == b"gone":
            raise web.HTTPNotFound(text=request.path)
        return web.Response(body=data)


class WebhookDouble(TelegramDouble):
    """It posts each update to the bridge, until the answer is 200."""

    @property
    def env(self):
        return super().env | {"TELEGRAM_WEBHOOK_SECRET": WEBHOOK_SECRET}

    def repeat(self):
        for update in self._last:
            wait_for(lambda update=update: self.request(json.dumps(update)).status_code == 200)

    def request(self, body, secret=WEBHOOK_SECRET):
        headers = {} if secret is None else {"X-Telegram-Bot-Api-Secret-Token": secret}
        return self.http.post(f"{self.bridge_url}/telegram", content=body, headers=headers)


def _as_read(text, entities):
    encoded, fence = text.encode("utf-16-le"), "```".encode("utf-16-le")
    line = "\n".encode("utf-16-le")
    for each in reversed([each for each in entities if each["type"] == "pre"]):
        start, end = 2 * each["offset"], 2 * (each["offset"] + each["length"])
        encoded = encoded[:start] + fence + line + encoded[start:end] + line + fence + encoded[end:]
    return encoded.decode("utf-16-le")
