"""The webhook. GitHub waits 10 s and never tries again by itself, so only storing happens here."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qs

import msgspec
from aiohttp import web
from gidgethub import ValidationFailure
from gidgethub.sansio import validate_event

from headrace.bridges.chat import Event, Inbox
from headrace.bridges.chat.records import Binding, Records, thread_key
from headrace.bridges.github.api import Api
from headrace.bridges.github.events import ACTIONS, COMMAND, Payload
from headrace.bridges.github.places import Spot
from headrace.bridges.github.platform import GitHubPlatform
from headrace.client import Client
from headrace.errors import DamagedError, UsageError
from headrace.messages.bridges import GitHub

log = logging.getLogger("headrace")

PATH = "/github/events"

_MAX_BODY_BYTES = 25 << 20
_STORE_SECS = 8


@dataclass(frozen=True, slots=True)
class Webhook:
    api: Api
    settings: GitHub
    platform: GitHubPlatform
    inbox: Inbox
    client: Client

    async def handle(self, request: web.Request) -> web.Response:
        signature, kind = (request.headers.get(name, "") for name in ("X-Hub-Signature-256", "X-GitHub-Event"))
        try:
            if not (signature.isascii() and signature.startswith("sha256=")):
                raise ValidationFailure
            body = await request.clone(client_max_size=_MAX_BODY_BYTES).read()
            validate_event(body, signature=signature, secret=self.api.credentials.webhook_secret)
        except ValidationFailure:
            return web.Response(status=401, text="The signature is missing or wrong.")
        if kind not in ACTIONS:
            return web.Response(text="There is nothing to do.")
        try:
            if body.startswith(b"payload="):
                body = parse_qs(body.decode()).get("payload", [""])[0].encode()
            payload = msgspec.json.decode(body, type=Payload)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return web.Response(status=400, text=f"This is not an event that the bridge can read: {error}.")
        return web.Response(status=200 if await self.inbox.within(_STORE_SECS, self._hear(kind, payload)) else 503)

    async def _hear(self, kind: str, payload: Payload) -> None:
        event = payload.event(kind, (await self.api.app()).slug, self.settings.labels)
        if not (event and (event.addressed or await self._needs_no_mention(event))):
            return
        ours = self.api.credentials.installation in (None, payload.installation and payload.installation.id)
        if ours and await self.platform.serves(event.place.channel):
            await self.inbox.accept(event)
        elif event.addressed:
            log.warning("%s is not served. See `repositories` under [bridges.github].", event.place.channel)

    async def _needs_no_mention(self, event: Event) -> bool:
        """People also talk among themselves under an issue, which is not for the agent unless it has asked."""
        if Spot.of(event.place).review or COMMAND.match(event.text):
            return True
        bound = await Records(self.client, self.platform.name).get(thread_key(event.place), Binding)
        with suppress(UsageError, DamagedError):
            requests = (await self.client.show(bound.run)).requests if bound and bound.run else ()
            return any(request.kind == "question" for request in requests)
        return False
