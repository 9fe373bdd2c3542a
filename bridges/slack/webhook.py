"""The Events API: signed requests, which carry events and the presses of buttons."""

from contextlib import suppress
from urllib.parse import parse_qs

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from slack_sdk.signature import SignatureVerifier

from headrace.bridges.slack.events import Listener

PATH = "/slack/events"


class _Challenge(msgspec.Struct, tag="url_verification"):
    challenge: str


def handler(signing_secret: str, listener: Listener) -> Handler:
    verifier = SignatureVerifier(signing_secret)

    async def handle(request: web.Request) -> web.Response:
        body = await request.read()
        timestamp, signature = (
            request.headers.get(f"X-Slack-{name}", "") for name in ("Request-Timestamp", "Signature")
        )
        if not (signature.isascii() and len(timestamp) < 20 and verifier.is_valid(body, timestamp, signature)):
            return web.Response(status=401, text="The signature is missing, wrong or over five minutes old.")
        if request.content_type == "application/x-www-form-urlencoded":
            body = parse_qs(body.decode()).get("payload", [""])[0].encode()
        with suppress(msgspec.DecodeError, RecursionError):
            return web.Response(text=msgspec.json.decode(body, type=_Challenge).challenge)
        return web.Response(status=200 if await listener.hear(body) else 503)

    return handle
