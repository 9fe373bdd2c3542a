"""Telegram, through a webhook or long polling."""

import logging
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from msgspec import Struct

from headrace.bridges import chat
from headrace.bridges.chat.wording import MENU
from headrace.bridges.hosting import Guide, Host
from headrace.bridges.telegram import polling, webhook
from headrace.bridges.telegram.api import Api
from headrace.bridges.telegram.platform import TelegramPlatform
from headrace.bridges.telegram.updates import Listener
from headrace.errors import HeadraceError, SetupError
from headrace.messages.bridges import Telegram
from headrace.messages.config import Config

log = logging.getLogger("headrace")

_SECRET = "TELEGRAM_WEBHOOK_SECRET"
_UNHOOKED = f"{_SECRET} is set, and the bot has no webhook. Add `webhook_url` to [bridges.telegram]."


class _Webhook(Struct):
    url: str
    pending_update_count: int = 0
    last_error_message: str = ""


@asynccontextmanager
async def start(host: Host) -> AsyncIterator[None]:
    settings = host.config.bridges.telegram or Telegram()
    async with chat.session() as http:
        api, secret = Api(http), _secret(settings)
        with chat.despite_outage("Telegram"):
            await api.bot()
            if not (await _webhook(api, secret)).url and secret and not settings.webhook_url:
                log.warning(_UNHOOKED)
        async with chat.connect(host, TelegramPlatform(api, secret), settings) as inbox:
            listener = Listener(api, inbox)
            if secret:
                host.app.router.add_post(webhook.PATH, webhook.handler(secret, listener))
            else:
                await chat.on_one_replica(host, "telegram", partial(polling.poll, api, listener, host.troubles))
            async with chat.background(_register(api, settings.webhook_url, secret, host.troubles)):
                yield


async def check(config: Config) -> str:
    """For `doctor`. It changes nothing, and takes no update."""
    settings = config.bridges.telegram or Telegram()
    async with chat.session() as http:
        api, secret = Api(http), _secret(settings)
        bot, hook = await api.bot(), await _webhook(api, secret)
    if secret and not (hook.url or settings.webhook_url):
        raise SetupError(_UNHOOKED)
    if hook.last_error_message and hook.pending_update_count:
        raise SetupError(
            f"{hook.pending_update_count} updates wait, since Telegram cannot reach the webhook: "
            f"{hook.last_error_message}. Start the bridge, and check the proxy in front of it."
        )
    way = f"the webhook at {webhook.PATH}" if secret else "long polling"
    privacy = "" if bot.can_read_all_group_messages else " Privacy mode is on: in groups, use /ask or reply to it."
    return f"@{bot.username}, by {way}.{privacy}{'' if settings.allow else ' Nobody is allowed to use it yet.'}"


def guide(agent: str) -> Guide:
    steps = (
        f"In Telegram, send /newbot to @BotFather, to make a bot for {agent}.",
        "Put its token in `.env` as TELEGRAM_BOT_TOKEN. The bridge then polls, and needs no public address. "
        f"For a webhook, also add a random {_SECRET}, and under [bridges.telegram] "
        f'`webhook_url = "https://YOUR-HOST{webhook.PATH}"`.',
        "Run `headrace doctor`, then `headrace up`, and write to the bot. It answers with your user id.",
        "In headrace.toml, list that id, in quotes, in `allow` under [bridges.telegram], and run `headrace up` again.",
    )
    return Guide("", steps)


def _secret(settings: Telegram) -> str:
    """Empty for long polling."""
    if not (settings.webhook_url or os.environ.get(_SECRET, "").strip()):
        return ""
    secret = chat.secret(_SECRET, "a random text of your choice, by which the webhook knows Telegram")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,256}", secret):
        raise SetupError(f"{_SECRET} may only have up to 256 letters, digits, _ and -. Try `openssl rand -hex 32`.")
    return secret


async def _webhook(api: Api, secret: str) -> _Webhook:
    """What Telegram has now, if updates can arrive with that. The address is not shown, as it may hold a secret."""
    hook = await api.call("getWebhookInfo", _Webhook)
    if hook.url and not secret:  # It may be that of a deployment in use, so it is not removed unasked.
        raise SetupError(
            f"This bot has a webhook, so Telegram refuses polls. Set {_SECRET} to use it, or remove it: "
            "curl https://api.telegram.org/bot$TELEGRAM_BOT_TOKEN/deleteWebhook"
        )
    return hook


async def _register(api: Api, url: str | None, secret: str, troubles: dict[str, str]) -> None:
    if url:
        register = partial(webhook.register, api, url, secret)
        await chat.keep_trying(register, troubles, "telegram", "The webhook is not set.")
    menu = [{"command": name, "description": effect} for name, effect in MENU.items()]
    try:
        await api.call("setMyCommands", object, commands=menu)
    except HeadraceError as error:
        log.warning("The bot's menu is not set, though its commands work. %s", error)
