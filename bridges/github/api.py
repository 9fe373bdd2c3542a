"""GitHub's REST API, as the app and as its installations. Each call is tried once: repeats are the engine's."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Literal, TypeVar

import aiohttp
import msgspec
from gidgethub.apps import get_jwt
from msgspec import Struct
from yarl import URL

from headrace.bridges import chat
from headrace.bridges.chat import PermanentError, RateLimitedError, Response, TemporaryError, TokenError
from headrace.bridges.github.credentials import Credentials
from headrace.bridges.github.objects import App, Installation

T = TypeVar("T")
Purpose = Literal["talk", "push"]
Query = Mapping[str, str | int]

GRANTS: dict[Purpose, dict[str, str]] = {
    "talk": {"contents": "read", "issues": "write", "metadata": "read", "pull_requests": "write"},
    "push": {"contents": "write"},
}
"""All that a token may do, in its one repository. None may change workflows, whatever the app may."""
PAGE = 100

_JSON = "application/vnd.github+json"
_MOST_CLONES = 16
_JWT_SECS = 5 * 60
_TOKEN_SECS = 50 * 60
"""One lasts an hour, and must outlast the step that takes it."""
_UNSTATED_PAUSE_SECS = 60
_NEXT = re.compile(r'<([^>]*)>;\s*rel="next"')


class RefusedError(PermanentError):
    def __init__(self, status: int, why: str) -> None:
        super().__init__(f"GitHub refused (HTTP {status}): {why}")
        self.status = status


class _Detail(Struct):
    message: str = ""


class _Refusal(Struct):
    message: str = ""
    errors: tuple[_Detail | str, ...] = ()


class _Token(Struct):
    token: str


class Api:
    def __init__(self, http: aiohttp.ClientSession, credentials: Credentials, pace_secs: float = 0) -> None:
        self.credentials = credentials
        self.clones = asyncio.Semaphore(_MOST_CLONES)
        self._http = http
        self._pace_secs = pace_secs
        self._headers = {"User-Agent": f"headrace/{version('headrace')}", "X-GitHub-Api-Version": "2022-11-28"}
        self._app: App | None = None
        self._jwt = 0.0, ""
        self._tokens: dict[tuple[str, Purpose], tuple[float, str]] = {}
        self._next_write: dict[str, float] = {}
        self._paused_until: dict[str, float] = {}
        """By account, since GitHub counts for each installation."""

    async def app(self) -> App:
        self._app = self._app or (await self.call(None, "GET", "app")).json(App)
        return self._app

    async def token(self, repository: str, purpose: Purpose = "talk") -> str:
        now = time.time()
        self._tokens = {key: held for key, held in self._tokens.items() if held[0] > now}
        if held := self._tokens.get((repository, purpose)):
            return held[1]
        narrowed = {"repositories": [repository.partition("/")[2]], "permissions": GRANTS[purpose]}
        try:
            installation = (await self.call(None, "GET", f"repos/{repository}/installation")).json(Installation).id
            if self.credentials.installation not in (None, installation):
                raise PermanentError(f"{repository} is not in the installation that GITHUB_INSTALLATION_ID names.")
            path = f"app/installations/{installation}/access_tokens"
            token = (await self._send(None, "POST", path, narrowed)).json(_Token).token
        except RefusedError as error:
            raise PermanentError(f"{error} Install the app on {repository}, and run `headrace doctor`.") from None
        self._tokens[repository, purpose] = now + _TOKEN_SECS, token
        return token

    async def call(
        self,
        repository: str | None,
        method: str,
        path: str,
        body: object = None,
        query: Query | None = None,
        accept: str = _JSON,
    ) -> Response:
        """With a repository, the path is below it. With none, the app itself calls."""
        if method != "GET":
            now, account = time.monotonic(), _account(repository)
            turn = max(now, self._next_write.get(account, 0))
            self._next_write[account] = turn + self._pace_secs
            await asyncio.sleep(turn - now)
        return await self._send(repository, method, path, body, query, accept)

    async def pages(
        self, repository: str | None, path: str, kind: type[list[T]], query: Query, most: int = 10
    ) -> AsyncGenerator[list[T]]:
        """Of a link only the query is used, so no token goes where a link points."""
        query = {"per_page": PAGE, **query}
        for _ in range(most):
            response = await self.call(repository, "GET", path, query=query)
            yield response.json(kind)
            if not (link := _NEXT.search(response.headers.get("Link", ""))):
                return
            query = URL(link[1]).query

    async def _send(
        self,
        repository: str | None,
        method: str,
        path: str,
        body: object = None,
        query: Query | None = None,
        accept: str = _JSON,
    ) -> Response:
        if (secs := self._paused_until.get(_account(repository), 0) - time.monotonic()) > 0:
            raise RateLimitedError(secs)
        token = await self.token(repository) if repository else self._signed()
        url = self.credentials.api / (f"repos/{repository}/{path}".rstrip("/") if repository else path)
        headers = self._headers | {"Accept": accept, "Authorization": f"Bearer {token}"}
        options = {"headers": headers, "json": body, "params": query, "allow_redirects": False}
        response = await chat.request(self._http, method, str(url), **options)
        if response.status < 300:
            return response
        why = _reason(response).replace(token, "***")
        if (pause_secs := _pause_secs(response, why)) is not None:
            self._paused_until[_account(repository)] = time.monotonic() + pause_secs
            raise RateLimitedError(pause_secs)
        if response.status == 401 and repository:
            self._tokens.pop((repository, "talk"), None)
            self._tokens.pop((repository, "push"), None)
            raise TemporaryError("GitHub no longer takes the installation's token.")
        if response.status == 401 or (response.status, path) == (404, "app"):
            raise TokenError(
                f"GitHub refused the app: {why} Check GITHUB_APP_ID, GITHUB_APP_PRIVATE_KEY and the clock."
            )
        raise RefusedError(response.status, why)

    def _signed(self) -> str:
        """Kept for a while, since loading the key takes tens of milliseconds."""
        if self._jwt[0] <= time.time():
            signed = get_jwt(app_id=self.credentials.app_id, private_key=self.credentials.private_key)
            self._jwt = time.time() + _JWT_SECS, signed
        return self._jwt[1]


def _account(repository: str | None) -> str:
    return (repository or "").partition("/")[0]


def _reason(response: Response) -> str:
    with suppress(msgspec.DecodeError, UnicodeError):
        refusal = msgspec.json.decode(response.body, type=_Refusal)
        said = [refusal.message, *(each if isinstance(each, str) else each.message for each in refusal.errors)]
        return " ".join(f"{each.rstrip('.')}." for each in said if each)
    return "It gave no reason."


def _pause_secs(response: Response, why: str) -> float | None:
    """A 403 can be either a rate limit or a refusal."""
    headers = response.headers
    if response.status not in (403, 429):
        return None
    if "Retry-After" in headers:
        return response.retry_after(_UNSTATED_PAUSE_SECS)
    if headers.get("X-RateLimit-Remaining") == "0" and (reset := headers.get("X-RateLimit-Reset", "")).isdecimal():
        return max(int(reset) - time.time(), 1)
    return _UNSTATED_PAUSE_SECS if response.status == 429 or "rate limit" in why.lower() else None
