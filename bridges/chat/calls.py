"""Calls to a platform, whose errors hold no URL."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp
import msgspec
from yarl import URL

from headrace.bridges.chat.failures import PermanentError, RateLimitedError, TemporaryError
from headrace.client.tasks import MAX_FILE_BYTES
from headrace.messages.wire import File

T = TypeVar("T")

_TIMEOUT = aiohttp.ClientTimeout(total=90, sock_connect=10, sock_read=30)


def is_at(url: str, api: URL, *domains: str) -> bool:
    """Whether an address from an event is the platform's own: that of its API, or HTTPS below one of the domains."""
    source = URL(url)
    below = source.scheme == "https" and (source.host or "").endswith(tuple(f".{domain}" for domain in domains))
    return below or (source.absolute and source.origin() == api.origin())


def session() -> aiohttp.ClientSession:
    """With no limit on connections, so that a channel that hangs takes none from the others."""
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT, cookie_jar=aiohttp.DummyCookieJar())


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=kind)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise TemporaryError(f"The platform's answer (HTTP {self.status}) cannot be read: {error}.") from None

    def retry_after(self, default: float) -> float:
        try:
            return float(self.headers["Retry-After"])
        except (KeyError, ValueError):
            return default


def form(fields: Mapping[str, object], files: Mapping[str, File]) -> aiohttp.FormData:
    """A field that is not text goes as JSON, and one that is None is left out."""
    data = aiohttp.FormData(quote_fields=False)
    for name, value in fields.items():
        if value is not None:
            data.add_field(name, value if isinstance(value, str) else msgspec.json.encode(value).decode())
    for name, file in files.items():
        data.add_field(name, io.BytesIO(file.data or b""), filename=file.name)
    return data


async def download(http: aiohttp.ClientSession, url: str, headers: Mapping[str, str] | None = None) -> bytes:
    """It follows no redirect, which could lead away from the platform."""
    response = await request(http, "GET", url, headers=headers, allow_redirects=False)
    if response.status == 429:
        raise RateLimitedError(response.retry_after(30))
    if response.status != 200:
        raise PermanentError(f"The platform answered with HTTP {response.status}.")
    return response.body


async def request(http: aiohttp.ClientSession, method: str, url: str, **options: Any) -> Response:
    """One try. A lost connection and a status of 500 or more are a `TemporaryError`; the caller judges the rest."""
    try:
        async with http.request(method, url, **options) as response:
            if response.status >= 500:
                raise TemporaryError(f"The platform answered with HTTP {response.status}.")
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_FILE_BYTES:
                    raise PermanentError(f"The platform sent more than {MAX_FILE_BYTES >> 20} MiB.")
            return Response(response.status, response.headers, bytes(body))
    except (aiohttp.ClientError, TimeoutError) as error:
        # Only the type: aiohttp's own text can have the URL, and some platforms put the token there.
        raise TemporaryError(f"The platform cannot be reached ({type(error).__name__}).") from None
