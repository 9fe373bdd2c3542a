"""The webhook, whose requests carry a secret that the bridge gave to Telegram."""

import hmac

from aiohttp import web
from aiohttp.typedefs import Handler

from headrace.bridges.telegram.api import Api
from headrace.bridges.telegram.updates import KINDS, Listener

PATH = "/telegram"


async def register(api: Api, url: str, secret: str) -> None:
    """Over several connections, a chat's messages could overtake each other."""
    await api.call("setWebhook", object, url=url, secret_token=secret, allowed_updates=KINDS, max_connections=1)


def handler(secret: str, listener: Listener) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        given = request.headers.get("X-Telegram-Bot-Api-Secret-Token", "")
        if not (given.isascii() and hmac.compare_digest(given, secret)):
            return web.Response(status=401, text="The secret is missing or wrong.")
        return web.Response(status=200 if await listener.hear(await request.read()) else 503)

    return handle
