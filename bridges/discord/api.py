"""Discord's HTTP API, with the bot's token. Each call is tried once: repeats are the engine's."""

from importlib.metadata import version

import aiohttp
import msgspec
from msgspec import Struct

from headrace.bridges import chat
from headrace.bridges.chat import PermanentError, RateLimitedError, Response, TokenError
from headrace.messages.wire import File

_HOME = "https://headrace.invalid"
"""Discord wants an address in the User-Agent. The project has none, so this is in the reserved domain."""
_ADVICE = {
    10003: "Use the channel's id.",
    50001: "Add the bot to the server, and let it view the channel.",
    50013: "`headrace doctor` gives a link that grants the bot its permissions.",
}


class RefusedError(PermanentError):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"Discord refused: {message} ({code}). {_ADVICE.get(code, '')}".strip())
        self.code = code


class Application(Struct):
    id: str
    name: str
    verify_key: str
    interactions_endpoint_url: str | None = None


class _Refusal(Struct):
    code: int = 0
    message: str = ""


class _Limit(Struct):
    retry_after: float


class Api:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self.token = chat.token("DISCORD_BOT_TOKEN", "the token on the application's Bot page").removeprefix("Bot ")
        self._http = http
        self._base = chat.api_url("DISCORD_API_URL", "https://discord.com/api/v10")
        self._agent = {"User-Agent": f"DiscordBot ({_HOME}, {version('headrace')})"}

    async def call(self, method: str, path: str, body: object = None, file: File | None = None) -> Response:
        headers = self._agent | {"Authorization": f"Bot {self.token}"}
        content = {"data": chat.form({"payload_json": body}, {"files[0]": file})} if file else {"json": body}
        response = await chat.request(self._http, method, str(self._base / path), headers=headers, **content)
        if response.status < 300:
            return response
        if response.status == 429:
            try:
                raise RateLimitedError(msgspec.json.decode(response.body, type=_Limit).retry_after)
            except msgspec.DecodeError:  # The proxy in front of Discord has limits too, and answers in HTML.
                raise RateLimitedError(response.retry_after(30)) from None
        if response.status == 401:
            raise TokenError("Discord refused the bot's token. Check DISCORD_BOT_TOKEN.")
        refusal = response.json(_Refusal)
        raise RefusedError(refusal.code, refusal.message)

    async def application(self) -> Application:
        return (await self.call("GET", "applications/@me")).json(Application)

    async def download(self, url: str) -> bytes:
        """The address is signed, and needs no token."""
        if not chat.is_at(url, self._base, "discordapp.com", "discordapp.net"):
            raise PermanentError("It is not stored at Discord.")
        return await chat.download(self._http, url, self._agent)
