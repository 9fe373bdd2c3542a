"""Slack on loopback: its signatures, sizes, scopes and rate limits as documented."""

import hmac
import json
import re
import time
from contextlib import suppress
from html import unescape
from urllib.parse import urlencode

from aiohttp import WSMsgType, web

from tests.support.chat.double import PAUSES, Double, Fault, Post, RefusedError, Thread
from tests.support.waiting import wait_for

BOT, TEAM = "UBOT", "T1"
BOT_TOKEN, APP_TOKEN, SIGNING_SECRET = "xoxb-dummy-bot-token", "xapp-dummy-app-token", "dummy-signing-secret"


class SlackDouble(Double):
    """It delivers through the Events API."""

    name = "slack"
    members = ("UANN", "UBOB")
    stranger = "UEVE"
    secrets = (BOT_TOKEN, APP_TOKEN, SIGNING_SECRET)
    required = "SLACK_SIGNING_SECRET"
    pings = "<!channel> <@UANN> <!subteam^S1> @here [x](https://a.example/><!everyone>)"

    def __init__(self):
        super().__init__()
        self.scopes = "app_mentions:read,chat:write,files:read,files:write,reactions:write," + ",".join(
            f"{place}:history" for place in ("channels", "groups", "im", "mpim")
        )
        self.groups = {}
        self.reactions = []
        self.files = {}
        self.sockets = []
        self.acknowledged = set()
        self.refuse_sockets = 0
        self.deaf_sockets = 0
        self._last = []

    @property
    def env(self):
        return {"SLACK_API_URL": f"{self.url}/api", "SLACK_BOT_TOKEN": BOT_TOKEN, self.required: SIGNING_SECRET}

    def add_routes(self, router):
        router.add_post("/api/{method}", self._call)
        router.add_get("/files/{id}", self._download)
        router.add_post("/upload/{id}", self._upload)
        router.add_get("/socket", self._socket)

    def channel(self, kind="plain"):
        return f"C{kind.upper()}{next(self.numbers)}"

    def glob(self, kind):
        return f"C{kind.upper()}*"

    def say(self, where, text, user=None, *, mention=True, files=()):
        thread, self._last = self.payloads(where, text, user, mention=mention, files=files)
        self.repeat()
        return thread

    def repeat(self):
        for payload in self._last:
            self.deliver(payload)

    def payloads(self, where, text, user=None, *, mention=True, files=(), **more):
        """A mention is two events, with ids of their own."""
        channel, thread = where if isinstance(where, Thread) else (where, None)
        text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        event = {"channel": channel, "user": user or self.members[0], "ts": self._ts(), "team": TEAM}
        event |= {"text": f"<@{BOT}> {text}" if mention else text} | ({"thread_ts": thread} if thread else {})
        if files:
            event |= {"subtype": "file_share", "files": [self._stored(*file) for file in files]}
        payloads = [
            {"type": "event_callback", "team_id": TEAM, "event_id": f"Ev{next(self.numbers)}"}
            | {"event": event | {"type": kind} | more}
            for kind in (("message", "app_mention") if mention else ("message",))
        ]
        return Thread(channel, thread or (None if channel.startswith("D") else event["ts"])), payloads

    def press(self, post, label, user=None):
        action = {"type": "button", "value": post.buttons[label], "action_ts": self._ts()}
        press = {"type": "block_actions", "user": {"id": user or self.members[0]}, "actions": [action]}
        self._last = [press | {"channel": {"id": post.thread.channel}, "message": post.raw}]
        self.repeat()

    def deliver(self, payload):
        body, kind = json.dumps(payload), "application/json"
        if payload["type"] == "block_actions":
            body, kind = urlencode({"payload": body}), "application/x-www-form-urlencoded"
        assert wait_for(lambda: (status := self.request(body.encode(), kind).status_code) != 503 and status) == 200

    def request(self, body, kind="application/json", *, secret=SIGNING_SECRET, age_secs=0, signature=None):
        timestamp = str(int(time.time() - age_secs))
        digest = hmac.new(secret.encode(), f"v0:{timestamp}:".encode() + body, "sha256").hexdigest()
        headers = {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": signature or f"v0={digest}"}
        return self.http.post(f"{self.bridge_url}/slack/events", content=body, headers=headers | {"Content-Type": kind})

    def _ts(self):
        return f"{int(time.time())}.{next(self.numbers):06}"

    def _stored(self, name, data):
        self.files[file_id := f"F{next(self.numbers)}"] = data
        return {"id": file_id, "name": name, "size": len(data), "url_private": f"{self.url}/files/{file_id}"}

    async def _call(self, request):
        method, form = request.match_info["method"], await request.post()
        token = APP_TOKEN if method.startswith("apps.") else BOT_TOKEN
        try:
            if request.headers.get("Authorization") != f"Bearer {token}":
                raise RefusedError("invalid_auth")
            answer = {"ok": True} | await getattr(self, f"_{method.replace('.', '_')}")(form)
        except RefusedError as error:
            answer = {"ok": False, "error": str(error)}
        return web.json_response(answer, headers={"X-OAuth-Scopes": self.scopes})

    async def _auth_test(self, form):
        return {"user_id": BOT, "user": "helper", "team": "Example", "team_id": TEAM}

    async def _chat_postMessage(self, form):
        channel, thread, text = form["channel"], form.get("thread_ts"), form.get("text", "")
        fault = self.next_fault(channel)
        if fault in PAUSES:
            raise web.HTTPTooManyRequests(headers={"Retry-After": str(PAUSES[fault])})
        if fault is Fault.BROKEN:
            raise web.HTTPInternalServerError(text=BOT_TOKEN)
        if fault is Fault.REFUSED:
            raise RefusedError("is_archived")
        self._check_text(form)
        self.require(form.get("unfurl_links") == "false", "links would be fetched")
        self.require(all(p.id != thread or p.thread.id == thread for p in self.posts), "thread_ts is a reply's")
        raw = {"type": "message", "ts": (ts := self._ts()), "text": text, "bot_id": "B1", "user": BOT}
        raw |= {"metadata": json.loads(form["metadata"])} | ({"thread_ts": thread} if thread else {})
        where = Thread(channel, thread or (None if channel.startswith("D") else ts))
        await self.record(Post(where, _as_read(text), self._buttons(form), id=ts, raw=raw), fault)
        return {"channel": channel, "ts": ts}

    def _check_text(self, form):
        text = form.get("text", "")
        self.require(text.strip(), "no_text")
        self.require(len(text.encode()) <= 4000, "msg_too_long")
        self.require(not re.search("<[!@#]", text), "a ping")
        self.require(form.get("parse") == "none" and "link_names" not in form, "names would be linked")

    def _buttons(self, form):
        buttons = {}
        for block in json.loads(form.get("blocks", "[]")):
            if block["type"] == "section":
                self.require(len(block["text"]["text"]) <= 3000, "invalid_blocks")
                self.require(block["text"].get("verbatim") and not re.search("<[!@#]", block["text"]["text"]), "a ping")
                continue
            elements = block["elements"]
            self.require(len({each["action_id"] for each in elements}) == len(elements) <= 25, "invalid_blocks")
            self.require(all(0 < len(each["text"]["text"]) <= 75 for each in elements), "invalid_blocks")
            buttons |= {each["text"]["text"]: each["value"] for each in elements}
        return buttons

    async def _chat_update(self, form):
        self._check_text(form)
        (post,) = [post for post in self.posted(form["channel"]) if post.id == form["ts"]]
        post.text, post.buttons = _as_read(form["text"]), self._buttons(form) if "blocks" in form else post.buttons
        return {}

    async def _conversations_replies(self, form):
        posts = self.posted(Thread(form["channel"], form["ts"]) if "ts" in form else form["channel"])
        messages = [post.raw for post in posts if post.raw and float(post.id) > float(form.get("oldest", 0))]
        hidden = {} if form.get("include_all_metadata") == "true" else {"metadata": None}
        return {"messages": [message | hidden for message in messages]}

    _conversations_history = _conversations_replies

    async def _reactions_add(self, form):
        self.reactions.append(("add", form["channel"], form["timestamp"]))
        return {}

    async def _reactions_remove(self, form):
        self.reactions.append(("remove", form["channel"], form["timestamp"]))
        return {}

    async def _usergroups_users_list(self, form):
        if form["usergroup"] not in self.groups:
            raise RefusedError("no_such_subteam")
        return {"users": self.groups[form["usergroup"]]}

    async def _download(self, request):
        if request.headers.get("Authorization") != f"Bearer {BOT_TOKEN}":
            raise web.HTTPFound("/sign-in")
        return web.Response(body=self.files[request.match_info["id"]])

    async def _files_getUploadURLExternal(self, form):
        self.require(int(form["length"]) > 0, "missing_argument")
        self.files[file_id := f"F{next(self.numbers)}"] = int(form["length"])
        return {"file_id": file_id, "upload_url": f"{self.url}/upload/{file_id}"}

    async def _upload(self, request):
        file_id, data = request.match_info["id"], await request.read()
        self.require(self.files[file_id] == len(data), "the length is not the one announced")
        self.files[file_id] = data
        return web.Response(text="OK")

    async def _files_completeUploadExternal(self, form):
        for file in json.loads(form["files"]):
            where = Thread(form["channel_id"], form.get("thread_ts"))
            self.posts.append(Post(where, file=(file["title"], self.files[file["id"]])))
        return {}

    async def _apps_connections_open(self, form):
        return {"url": f"{self.url.replace('http', 'ws')}/socket?ticket=dummy"}

    async def _socket(self, request):
        if self.refuse_sockets:
            self.refuse_sockets -= 1
            raise web.HTTPServiceUnavailable
        deaf, self.deaf_sockets = bool(self.deaf_sockets), max(self.deaf_sockets - 1, 0)
        socket = web.WebSocketResponse(autoping=not deaf)
        await socket.prepare(request)
        await socket.send_json({"type": "hello"})
        self.sockets.append(socket)
        async for frame in socket:
            if frame.type is WSMsgType.TEXT:
                self.acknowledged.add(frame.json()["envelope_id"])
        return socket


class SocketDouble(SlackDouble):
    """It delivers through Socket Mode, and again if there is no acknowledgement in 3 s."""

    required = "SLACK_APP_TOKEN"
    settings = 'mode = "socket"'

    @property
    def env(self):
        return super().env | {self.required: APP_TOKEN}

    def deliver(self, payload):
        kind = "interactive" if payload["type"] == "block_actions" else "events_api"
        envelope = {"type": kind, "envelope_id": f"e{next(self.numbers)}", "payload": payload}
        tries = {}

        def acknowledged():
            socket = self.sockets[-1] if self.sockets else None
            if socket is not None and not socket.closed and time.monotonic() > tries.get(id(socket), 0):
                tries[id(socket)] = time.monotonic() + 3
                self.portal.call(self._send, socket, envelope)
            return envelope["envelope_id"] in self.acknowledged

        wait_for(acknowledged)

    async def _send(self, socket, envelope):
        with suppress(ConnectionError):
            await socket.send_json(envelope)


def _as_read(text):
    return unescape(re.sub(r"<(http[^<>|]+)>", r"\1", text))
