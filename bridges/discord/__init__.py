"""Discord, through its interactions endpoint."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from headrace.bridges import chat
from headrace.bridges.discord import commands, webhook
from headrace.bridges.discord.api import Api, Application
from headrace.bridges.discord.interactions import Permission
from headrace.bridges.discord.platform import DiscordPlatform
from headrace.bridges.hosting import Guide, Host
from headrace.errors import SetupError
from headrace.messages.bridges import Discord
from headrace.messages.config import Config

_WHERE_KEY = "the Public Key on the application's General Information page"


@asynccontextmanager
async def start(host: Host) -> AsyncIterator[None]:
    settings = host.config.bridges.discord or Discord()
    async with chat.session() as http:
        api, key = Api(http), _public_key()
        with chat.despite_outage("Discord"):
            await _application(api, key)
        platform = DiscordPlatform(api, settings)
        async with chat.connect(host, platform, settings) as inbox:
            host.app.router.add_post(webhook.PATH, webhook.handler(key, platform, inbox))
            register, what = partial(commands.register, api), "The slash commands are not registered."
            async with chat.background(chat.keep_trying(register, host.troubles, "discord", what)):
                yield


async def check(config: Config) -> str:
    """For `doctor`. It changes nothing. Discord takes an endpoint only while it answers, so none is no failure."""
    settings = config.bridges.discord or Discord()
    async with chat.session() as http:
        application = await _application(Api(http), _public_key())
    endpoint = f"with interactions at {application.interactions_endpoint_url}."
    if not application.interactions_endpoint_url:
        endpoint = f"with no Interactions Endpoint URL yet. Start the bridge, and save https://YOUR-HOST{webhook.PATH}."
    closed = "" if settings.allow or settings.roles else " Nobody is allowed to use it yet."
    permissions = sum(each for each in Permission if each is not Permission.ADMINISTRATOR)
    query = f"client_id={application.id}&scope=bot+applications.commands&permissions={permissions}"
    return f"{application.name}, {endpoint}{closed}\nAdd it to a server: https://discord.com/oauth2/authorize?{query}"


def guide(agent: str) -> Guide:
    steps = (
        f"At https://discord.com/developers/applications, create an application for {agent}.",
        "Put its Public Key in `.env` as DISCORD_PUBLIC_KEY, and the token from its Bot page as DISCORD_BOT_TOKEN.",
        "In headrace.toml, list your user id, in quotes, in `allow` under [bridges.discord]. "
        "With Developer Mode on, it is in your profile's menu.",
        "Run `headrace doctor`, and open the link that it prints to add the bot to your server.",
        "Run `headrace up`, which registers the slash commands. While it runs, save "
        f"https://YOUR-HOST{webhook.PATH} as the application's Interactions Endpoint URL. Then try /ask.",
    )
    return Guide("", steps)


def _public_key() -> Ed25519PublicKey:
    try:
        return Ed25519PublicKey.from_public_bytes(bytes.fromhex(chat.secret("DISCORD_PUBLIC_KEY", _WHERE_KEY)))
    except ValueError:
        raise SetupError(f"DISCORD_PUBLIC_KEY is not 64 hex digits. It is {_WHERE_KEY}.") from None


async def _application(api: Api, key: Ed25519PublicKey) -> Application:
    application = await api.application()
    if application.verify_key.lower() != key.public_bytes_raw().hex():
        raise SetupError(
            f"DISCORD_PUBLIC_KEY is not that of {application.name}, whose token is set. It is {_WHERE_KEY}."
        )
    return application
