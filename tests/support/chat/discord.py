"""Discord on loopback: its signatures, commands, components, sizes, nonces and rate limits as documented."""

import json
import re
import time

from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.support.chat.double import PAUSES, Double, Fault, Post, RefusedError, Thread
from tests.support.waiting import wait_for

APPLICATION, TOKEN, INTERACTION_TOKEN = "4242", "dummy.bot.token", "dummy-interaction-token"
KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
PUBLIC_KEY = KEY.public_key().public_bytes_raw().hex()
_KINDS = {"plain": 1001, "routed": 1002, "open": 1003}
_NO_PREVIEWS, _EPHEMERAL = 4, 64


def _refusal(status, code, message, **more):
    return web.json_response({"code": code, "message": message} | more, status=status)


class DiscordDouble(Double):
    """It has no route for an interaction's token, as if each had expired."""

    name = "discord"
    members = ("800000000000000001", "800000000000000002")
    stranger = "800000000000000003"
    secrets = (TOKEN, INTERACTION_TOKEN)
    required = "DISCORD_PUBLIC_KEY"
    pings = "@everyone @here <@800000000000000001> <@&1>"
    hears_chatter = False
    refuses_in_private = True

    def __init__(self):
        super().__init__()
        self.commands = {}
        self.endpoint = None
        self.permissions = 1 << 10 | 1 << 11 | 1 << 35 | 1 << 38
        self.roles = {}
        self.parents = {}
        """From each thread to its channel."""
        self.files = {}
        self.typing = []
        self.response = None
        """To the last interaction."""
        self.down = False
        self._nonces = {}
        self._last = None

    @property
    def env(self):
        return {"DISCORD_API_URL": f"{self.url}/api/v10", "DISCORD_BOT_TOKEN": TOKEN, self.required: PUBLIC_KEY}

    def add_routes(self, router):
        for method, path, handle in [
            ("GET", "applications/@me", self._application),
            ("PUT", f"applications/{APPLICATION}/commands", self._register),
            ("GET", "channels/{channel}", self._channel),
            ("POST", "channels/{channel}/messages", self._create),
            ("PATCH", "channels/{channel}/messages/{id}", self._edit),
            ("POST", "channels/{channel}/messages/{id}/threads", self._open_thread),
            ("POST", "channels/{channel}/typing", self._type),
        ]:
            router.add_route(method, f"/api/v10/{path}", self._guarded(handle))
        router.add_get("/attachments/{id}", self._download)

    def channel(self, kind="plain"):
        return f"{_KINDS[kind]}{next(self.numbers):014}"

    def glob(self, kind):
        return f"{_KINDS[kind]}*"

    def thread_in(self, channel):
        self.parents[thread := self._id()] = channel
        return Thread(channel, thread)

    def opened_by(self, post):
        """The thread takes a second call."""
        return wait_for(lambda: post.thread.id and post.thread)

    def say(self, where, text, user=None, *, mention=True, files=()):
        """Only a registered command can be used. Its options come last to first, as a person may type them."""
        thread = where if isinstance(where, Thread) else Thread(where)
        name, _, words = text[1:].partition(" ") if text.startswith("/") else ("ask", "", text)
        declared = wait_for(lambda: self.commands)[name.lower()]["options"]
        texts, slots = ([each["name"] for each in declared if each["type"] == kind] for kind in (3, 11))
        stored = {self._id(): self.stored(*file) for file in files}
        given = [*zip(texts, words.split(maxsplit=len(texts) - 1), strict=False), *zip(slots, stored, strict=False)]
        options = [{"name": key, "type": 3 if key in texts else 11, "value": value} for key, value in given[::-1]]
        data = {"name": name.lower(), "type": 1, "options": options, "resolved": {"attachments": stored}}
        self.interact(2, thread, user, data=data)
        return thread

    def press(self, post, label, user=None):
        self.interact(3, post.raw["in"], user, message=post.raw, data={"custom_id": post.buttons[label]})

    def fill_in(self, post, text):
        """Submit the form that the last press opened."""
        form = self.response["data"]
        (label,) = form["components"]
        filled = {"type": 18, "component": {"type": 4, "custom_id": label["component"]["custom_id"], "value": text}}
        self.interact(
            5, post.raw["in"], message=post.raw, data={"custom_id": form["custom_id"], "components": [filled]}
        )

    def interact(self, kind, thread, user=None, **more):
        user = user or self.members[0]
        channel = {"id": thread.id or thread.channel, "type": 11 if thread.id else 0}
        channel["parent_id"] = thread.channel if thread.id else "77"  # A channel's parent is its category.
        who = {"member": {"user": {"id": user}, "roles": self.roles.get(user, [])}, "guild_id": "1"}
        if thread.channel == user:
            channel, who = {"id": user, "type": 1}, {"user": {"id": user}}
        payload = {"type": kind, "id": self._id(), "application_id": APPLICATION, "token": INTERACTION_TOKEN}
        payload |= {"channel_id": channel["id"], "channel": channel, "app_permissions": str(self.permissions)}
        self._last = thread, payload | who | more
        self.repeat()

    def repeat(self):
        """Discord itself never does. The person does here, when told that a loaded machine was too slow."""
        thread, payload = self._last

        def answered():
            self.response = self.request(json.dumps(payload).encode()).raise_for_status().json()
            return "try again" not in self.response.get("data", {}).get("content", "")

        wait_for(answered)
        kind, data = self.response["type"], self.response.get("data", {})
        self.require(kind in {2: (4, 5, 9), 3: (4, 5, 6, 7, 9), 5: (4, 5, 6, 7)}[payload["type"]], "a wrong response")
        if kind == 4:
            self._check_message(data)
            if data["flags"] & _EPHEMERAL:
                self.posts.append(Post(thread, data["content"], private=True))
        elif kind == 9:
            self.require(len(data["title"]) <= 45 and len(data["custom_id"]) <= 100, "an invalid form")

    def request(self, body, *, key=KEY, **wrong):
        timestamp = str(int(time.time()))
        signed = {"Ed25519": key.sign(timestamp.encode() + body).hex(), "Timestamp": timestamp} | wrong
        headers = {f"X-Signature-{name}": value for name, value in signed.items()}
        return self.http.post(f"{self.bridge_url}/discord/interactions", content=body, headers=headers)

    def stored(self, name, data):
        self.files[file_id := self._id()] = data
        return {"filename": name, "size": len(data), "url": f"{self.url}/attachments/{file_id}?ex=1&is=2&hm=3"}

    def _id(self):
        return f"9{next(self.numbers):017}"

    def _guarded(self, handle):
        async def guarded(request):
            if self.down:
                return _refusal(503, 0, "Service Unavailable")
            if request.headers.get("Authorization") != f"Bot {TOKEN}":
                return _refusal(401, 0, "401: Unauthorized")
            try:
                self.require(
                    re.match(r"DiscordBot \(http.+, .+\)", request.headers["User-Agent"]), "no valid User-Agent"
                )
                return await handle(request)
            except RefusedError as error:
                return _refusal(400, 50035, f"Invalid Form Body: {error}")

        return guarded

    async def _application(self, request):
        application = {"id": APPLICATION, "name": "Helper", "verify_key": PUBLIC_KEY}
        return web.json_response(application | {"interactions_endpoint_url": self.endpoint})

    async def _register(self, request):
        commands = await request.json()
        for command in commands:
            for each in (command, *command["options"]):
                valid = re.fullmatch("[-_a-z0-9]{1,32}", each["name"]) and 0 < len(each["description"]) <= 100
                self.require(valid, "a bad name or description")
            required = [option["required"] for option in command["options"]]
            self.require(required == sorted(required, reverse=True), "required options must come first")
        self.commands = {command["name"]: command for command in commands}
        return web.json_response(commands)

    def _check_message(self, body, has_file=False):
        content = body.get("content", "")
        self.require((content.strip() or has_file) and len(content.encode("utf-16-le")) <= 4000, "empty or too long")
        self.require(body.get("allowed_mentions") == {"parse": []}, "a ping")
        self.require(body.get("flags", 0) & _NO_PREVIEWS, "links would be fetched")

    def _buttons(self, body):
        rows = [row["components"] for row in body.get("components", [])]
        buttons = [button for row in rows for button in row]
        self.require(len(rows) <= 5 and all(0 < len(row) <= 5 for row in rows), "too many buttons")
        self.require(len({button["custom_id"] for button in buttons}) == len(buttons), "a custom_id twice")
        self.require(all(len(each["label"]) <= 80 and len(each["custom_id"]) <= 100 for each in buttons), "too long")
        return {button["label"]: button["custom_id"] for button in buttons}

    def _thread(self, request):
        channel = request.match_info["channel"]
        return Thread(self.parents[channel], channel) if channel in self.parents else Thread(channel)

    async def _channel(self, request):
        channel = request.match_info["channel"]
        return web.json_response({"id": channel, "parent_id": self.parents.get(channel)})

    async def _create(self, request):
        thread, file = self._thread(request), None
        fault = self.next_fault(thread.channel)
        if fault in PAUSES:
            return _refusal(429, 0, "You are being rate limited.", retry_after=PAUSES[fault] + 0.01)
        if fault is Fault.BROKEN:
            return _refusal(500, 0, TOKEN)
        if fault is Fault.REFUSED:
            return _refusal(403, 50013, "Missing Permissions")
        if request.content_type == "multipart/form-data":
            form = await request.post()
            with form["files[0]"].file as stream:
                body, file = json.loads(form["payload_json"]), (form["files[0]"].filename, stream.read())
            self.require(len(file[1]) <= 10 << 20, "the file is too large")
        else:
            body = await request.json()
        self._check_message(body, bool(file))
        self.require(len(body["nonce"]) <= 25, "the nonce is too long")
        if not (body.get("enforce_nonce") and body["nonce"] in self._nonces):
            self._nonces[body["nonce"]] = message_id = self._id()
            post = Post(thread, body.get("content", ""), self._buttons(body), file, message_id)
            post.raw = {"id": message_id, "in": thread}
            await self.record(post, fault)
        return web.json_response({"id": self._nonces[body["nonce"]]})

    def _message(self, request):
        wanted = (request.match_info["id"], self._thread(request))
        (post,) = [post for post in self.posts if post.raw and (post.id, post.raw["in"]) == wanted]
        return post

    async def _edit(self, request):
        body = await request.json()
        self.require(body.get("allowed_mentions") == {"parse": []}, "a ping")
        self._message(request).buttons = self._buttons(body)
        return web.json_response({})

    async def _open_thread(self, request):
        post = self._message(request)
        self.require(0 < len((await request.json())["name"]) <= 100, "a bad name for a thread")
        if not self.permissions & 1 << 35:
            return _refusal(403, 50013, "Missing Permissions")
        if post.id in self.parents:
            return _refusal(400, 160004, "A thread has already been created for this message")
        self.parents[post.id] = post.thread.channel
        post.raw["thread"], post.thread = {"id": post.id}, Thread(post.thread.channel, post.id)
        return web.json_response({"id": post.id}, status=201)

    async def _type(self, request):
        self.typing.append(self._thread(request))
        return web.Response(status=204)

    async def _download(self, request):
        self.require("Authorization" not in request.headers, "the token went to the file server")
        return web.Response(body=self.files[request.match_info["id"]])
