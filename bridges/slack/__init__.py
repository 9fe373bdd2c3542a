"""Slack, through the Events API or Socket Mode."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from headrace.bridges import chat
from headrace.bridges.hosting import Host
from headrace.bridges.slack import socket_mode, webhook
from headrace.bridges.slack.api import Api
from headrace.bridges.slack.events import Listener
from headrace.bridges.slack.manifest import SCOPES, guide
from headrace.bridges.slack.platform import SlackPlatform
from headrace.errors import SetupError
from headrace.messages.bridges import Slack
from headrace.messages.config import Config

__all__ = ["check", "guide", "start"]


@asynccontextmanager
async def start(host: Host) -> AsyncIterator[None]:
    settings = host.config.bridges.slack or Slack()
    token, by_socket, inbound = _credentials(settings)
    async with chat.session() as http:
        api = Api(http, token)
        with chat.despite_outage("Slack"):
            await api.identity()
            if by_socket:
                await Api(http, inbound).socket_url()
        async with chat.connect(host, SlackPlatform(api, settings, (token, inbound)), settings) as inbox:
            listener = Listener(api, inbox)
            if by_socket:
                async with socket_mode.listening(http, Api(http, inbound), listener, host.troubles):
                    yield
            else:
                host.app.router.add_post(webhook.PATH, webhook.handler(inbound, listener))
                yield


async def check(config: Config) -> str:
    """For `doctor`. It posts nothing."""
    settings = config.bridges.slack or Slack()
    token, by_socket, inbound = _credentials(settings)
    async with chat.session() as http:
        api = Api(http, token)
        identity, granted = await api.identity(), api.scopes
        needed = [scope for scope in SCOPES if settings.groups or scope != "usergroups:read"]
        if granted and (missing := [scope for scope in needed if scope not in granted]):
            raise SetupError(f"The Slack app lacks the scopes {', '.join(missing)}. Add them, and install it again.")
        if by_socket:
            await Api(http, inbound).socket_url()
    way = "Socket Mode" if by_socket else f"events at {webhook.PATH} (only Slack can test the signing secret)"
    closed = "" if settings.allow or settings.groups else " Nobody is allowed to use it yet."
    return f"{identity.user} in {identity.team}, by {way}.{closed}"


def _credentials(settings: Slack) -> tuple[str, bool, str]:
    """The bot's token, whether Socket Mode is used, and the secret with which events come in."""
    token = chat.token("SLACK_BOT_TOKEN", "the Bot User OAuth Token under OAuth & Permissions, which starts with xoxb-")
    if settings.mode == "socket" or (settings.mode == "auto" and os.environ.get("SLACK_APP_TOKEN", "").strip()):
        return token, True, chat.token("SLACK_APP_TOKEN", "an app-level token with the scope connections:write")
    where = "under the app's Basic Information. For Socket Mode, set SLACK_APP_TOKEN in its place"
    return token, False, chat.secret("SLACK_SIGNING_SECRET", where)
