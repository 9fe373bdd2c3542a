"""The interactions endpoint. Discord waits 3 s and never tries again, so each request gets its whole answer at once."""

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from headrace.bridges.chat import Event, Inbox
from headrace.bridges.chat.splitting import closed
from headrace.bridges.chat.wording import OWN_WORDS
from headrace.bridges.discord.interactions import Interaction, Kind
from headrace.bridges.discord.platform import NO_PINGS, NO_PREVIEWS, DiscordPlatform

PATH = "/discord/interactions"

STORE_SECS = 2.5
_PONG, _MESSAGE, _NO_CHANGE, _FORM = 1, 4, 6, 9
_EPHEMERAL = 1 << 6
_ECHO_CHARS = 900
"""Even if each takes two UTF-16 units, they fit a message."""


def handler(key: Ed25519PublicKey, platform: DiscordPlatform, inbox: Inbox) -> Handler:
    async def answer(interaction: Interaction, event: Event) -> object:
        if not await inbox.allows(event):
            return _message(platform.access_advice(event), _EPHEMERAL)
        if lacks := interaction.lacks(event.place):
            return _message(f"I could not answer here. Give me {' and '.join(lacks)} in this channel.", _EPHEMERAL)
        if interaction.type is Kind.BUTTON and interaction.data.custom_id.endswith(f":{OWN_WORDS}"):
            return _form(interaction.data.custom_id)
        if not await inbox.within(STORE_SECS, inbox.accept(event)):
            return _message("That may not have reached the agent. If no answer comes, try again.", _EPHEMERAL)
        return _message(_echo(event)) if interaction.type is Kind.COMMAND else {"type": _NO_CHANGE}

    async def handle(request: web.Request) -> web.Response:
        body = await request.read()
        signature, timestamp = (request.headers.get(f"X-Signature-{name}", "") for name in ("Ed25519", "Timestamp"))
        try:
            key.verify(bytes.fromhex(signature), timestamp.encode("ascii") + body)
        except (InvalidSignature, ValueError):
            return web.Response(status=401, text="The signature is missing or wrong.")
        try:
            interaction = msgspec.json.decode(body, type=Interaction)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return web.Response(status=400, text=f"This is not an interaction that the bridge acts on: {error}.")
        if interaction.type is Kind.PING:
            return web.json_response({"type": _PONG})
        if event := interaction.event():
            return web.json_response(await answer(interaction, event))
        return web.Response(status=400, text="The interaction names no user or no channel.")

    return handle


def _message(text: str, flags: int = 0) -> object:
    return {"type": _MESSAGE, "data": NO_PINGS | {"content": text, "flags": flags | NO_PREVIEWS}}


def _echo(event: Event) -> str:
    """Discord hides a command's options, and without them the channel could not follow the conversation."""
    text = "\n".join([event.text, *(f"[{file.name}]" for file in event.attachments)]).strip() or "…"
    return f">>> {closed(text if len(text) <= _ECHO_CHARS else text[:_ECHO_CHARS] + '…')}"


def _form(question: str) -> object:
    label = {"type": 18, "label": "Your answer", "component": {"type": 4, "custom_id": "text", "style": 2}}
    return {"type": _FORM, "data": {"custom_id": question, "title": "Answer the agent", "components": [label]}}
