"""Slack's Web API. Each call is tried once: repeats are the engine's."""

from typing import TypeVar

import aiohttp
from msgspec import Struct

from headrace.bridges.chat import (
    PermanentError,
    RateLimitedError,
    TemporaryError,
    TokenError,
    api_url,
    download,
    form,
    is_at,
    request,
)

T = TypeVar("T")

_TEMPORARY = ("internal_error", "fatal_error", "service_unavailable", "request_timeout", "team_added_to_org")
_TOKEN = ("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive", "not_allowed_token_type")
_ADVICE = {
    "not_in_channel": "Invite the app to the channel.",
    "channel_not_found": "Use the channel's id, and invite the app if the channel is private.",
    "missing_scope": "`headrace doctor` names the scopes that the app lacks.",
}


class Outcome(Struct):
    ok: bool
    error: str = ""


class Identity(Struct):
    user_id: str
    user: str = ""
    team: str = ""


class _Socket(Struct):
    url: str


class _Upload(Struct):
    upload_url: str
    file_id: str


class Api:
    def __init__(self, http: aiohttp.ClientSession, token: str) -> None:
        self.scopes: list[str] = []
        """Those of the token, as of the last call."""
        self._http = http
        self._headers = {"Authorization": f"Bearer {token}"}
        self._base = api_url("SLACK_API_URL", "https://slack.com/api")
        self._identity: Identity | None = None

    async def call(self, method: str, kind: type[T], **arguments: object) -> T:
        """As a form, which every method takes."""
        data = form(arguments, {})
        response = await request(self._http, "POST", str(self._base / method), data=data, headers=self._headers)
        if response.status == 429:
            raise RateLimitedError(response.retry_after(30))
        self.scopes = response.headers.get("X-OAuth-Scopes", "").replace(",", " ").split()
        outcome = response.json(Outcome)
        if outcome.ok:
            return response.json(kind)
        error = outcome.error
        problem = f"Slack refused {method}: {error}."
        if error in ("ratelimited", "rate_limited"):
            raise RateLimitedError(response.retry_after(30))
        if error in _TOKEN:
            raise TokenError(
                f"{problem} Check {'SLACK_APP_TOKEN' if method.startswith('apps.') else 'SLACK_BOT_TOKEN'}."
            )
        raise (TemporaryError if error in _TEMPORARY else PermanentError)(f"{problem} {_ADVICE.get(error, '')}".strip())

    async def identity(self) -> Identity:
        self._identity = self._identity or await self.call("auth.test", Identity)
        return self._identity

    async def socket_url(self) -> str:
        return (await self.call("apps.connections.open", _Socket)).url

    async def download(self, url: str) -> bytes:
        """A message can name a file on any host, and only Slack's may see the token."""
        if not is_at(url, self._base, "slack.com", "slack-gov.com"):
            raise PermanentError("It is not stored at Slack.")
        try:
            return await download(self._http, url, self._headers)
        except PermanentError as error:
            raise PermanentError(f"{error} The app needs the scope files:read.") from None

    async def upload(self, name: str, data: bytes, channel: str, thread: str | None) -> None:
        slot = await self.call("files.getUploadURLExternal", _Upload, filename=name, length=len(data))
        if (status := (await request(self._http, "POST", slot.upload_url, data=data)).status) != 200:
            raise TemporaryError(f"Slack answered an upload with HTTP {status}.")
        files = [{"id": slot.file_id, "title": name}]
        await self.call("files.completeUploadExternal", Outcome, files=files, channel_id=channel, thread_ts=thread)
