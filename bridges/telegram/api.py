"""The Bot API. Each call is tried once: repeats are the engine's. The token is in every address, so none is shown."""

import re
from typing import Generic, TypeVar

import aiohttp
from msgspec import Struct

from headrace.bridges import chat
from headrace.bridges.chat import PermanentError, RateLimitedError, TemporaryError, TokenError
from headrace.errors import SetupError
from headrace.messages.wire import File

T = TypeVar("T")


class BadRequestError(PermanentError):
    pass


class ConflictError(TemporaryError):
    """Another poll has ended this one."""


class Bot(Struct):
    id: int
    username: str
    can_read_all_group_messages: bool = False


class _Parameters(Struct, frozen=True):
    retry_after: float = 30
    migrate_to_chat_id: int | None = None


class _Refusal(Struct):
    description: str = ""
    parameters: _Parameters = _Parameters()


class _Answer(Struct, Generic[T]):
    result: T


class _File(Struct):
    file_path: str = ""


class Api:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self.token = chat.token("TELEGRAM_BOT_TOKEN", "what @BotFather gives you for /newbot or /token")
        if not re.fullmatch(r"\d+:[\w-]+", self.token):
            raise SetupError("TELEGRAM_BOT_TOKEN is not a bot's token, which has the form 123456:ABC-def.")
        self._http = http
        self._base = chat.api_url("TELEGRAM_API_URL", "https://api.telegram.org")
        self._bot: Bot | None = None
        self._moved: dict[object, int] = {}

    async def call(self, method: str, kind: type[T], document: File | None = None, **arguments: object) -> T:
        """A call for a group that has become a supergroup goes there."""
        named = arguments.get("chat_id")
        arguments["chat_id"] = self._moved.get(named, named)
        url = str(self._base / f"bot{self.token}" / method)
        form = chat.form(arguments, {"document": document} if document else {})
        response = await chat.request(self._http, "POST", url, data=form, allow_redirects=False)
        if response.status == 200:
            return response.json(_Answer[kind]).result  # type: ignore[valid-type]
        refusal = response.json(_Refusal)
        if refusal.parameters.migrate_to_chat_id and named not in self._moved:
            self._moved[named] = refusal.parameters.migrate_to_chat_id
            return await self.call(method, kind, document, **arguments)
        problem = f"Telegram refused {method}: {refusal.description.replace(self.token, '***').rstrip('.')}."
        match response.status:
            case 429:
                raise RateLimitedError(refusal.parameters.retry_after)
            case 401 | 404:
                raise TokenError(f"{problem} Check TELEGRAM_BOT_TOKEN.")
            case 409 if "webhook" not in refusal.description.lower():
                raise ConflictError(problem)
            case 400 if "chat not found" not in refusal.description:
                raise BadRequestError(problem)
            case 400 | 403:
                raise PermanentError(f"{problem} The bot must be in the group, and a person must write to it first.")
            case _:
                raise TemporaryError(problem)

    async def bot(self) -> Bot:
        self._bot = self._bot or await self.call("getMe", Bot)
        return self._bot

    async def download(self, file_id: str) -> bytes:
        path = (await self.call("getFile", _File, file_id=file_id)).file_path
        url = self._base / "file" / f"bot{self.token}" / path.lstrip("/")
        return await chat.download(self._http, str(url))
