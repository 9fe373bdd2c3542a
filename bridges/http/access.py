"""Who may call: the token or the agent's authenticator, and the checks that keep other web pages out."""

import asyncio
import hmac
import inspect
import ipaddress
import logging
import os
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from aiohttp import web

from headrace.bridges.hosting import Host
from headrace.bridges.http.passes import Passes
from headrace.bridges.http.problems import ApiError
from headrace.errors import SetupError

log = logging.getLogger("headrace")

TOKEN_FILE = "http-token"
STRONG_CHARS = 16

_MAX_PRINCIPAL_CHARS = 256
_AUTHENTICATE_SECS = 30
_TOKEN = re.compile(r"[!-~]{1,1024}")
_AUTHORITY = re.compile(r"(?:\[(?P<six>[0-9a-f:.]+)\]|(?P<name>[\w.-]+?)\.?)(?::\d{1,5})?", re.ASCII)


class Access:
    def __init__(self, host: Host) -> None:
        settings = host.config.bridges.http
        self._listed = {name.lower().removesuffix(".") for name in (settings.hosts if settings else ())}
        self._names = {"localhost", host.address[0].lower(), *self._listed}
        self._authenticate = host.authenticate
        for option, function in (("authenticate", host.authenticate), ("authorize_trigger", host.authorize_trigger)):
            if not (function is None or callable(function)):
                raise SetupError(f"`{option}` must be a function from a request to its principal, or to None.")
        self._token = b"" if self._authenticate else _token(host).encode()
        self._passes = Passes(self._token)

    def check_site(self, request: web.Request) -> None:
        """A page whose name was rebound to this machine still sends that name, and any other page its origin."""
        authority = request.headers.get("Host", "").lower()
        if not self._is_ours(authority):
            raise ApiError("foreign_host", "The API is not served under this name. Add it to [bridges.http] hosts.")
        origin = request.headers.get("Origin", "").lower()
        ours = (f"http://{authority}", *(f"https://{name}" for name in (authority, *self._listed)))
        if (origin and origin not in ours) or request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
            raise ApiError("foreign_origin", "Pages of other origins cannot use the API. Call it from their server.")

    async def principal(self, request: web.Request) -> str | None:
        """Who calls. None is the holder of the token, who may speak for anyone."""
        if self._authenticate is None:
            if not (has_token(request, self._token) or self._passes.is_session(_bearer(request))):
                raise ApiError(
                    "unauthorized",
                    f"Send `Authorization: Bearer TOKEN`, with HEADRACE_TOKEN or else the data folder's {TOKEN_FILE}.",
                )
            return None
        if not (named := await named_by(self._authenticate, request, "authenticate")):
            raise ApiError("unauthorized", "The agent's authenticator refused this request.")
        return named

    def link(self, url: str) -> str:
        """To the console. It signs in, unless that is the authenticator's business."""
        return url if self._authenticate else self._passes.link(url)

    def session(self, request: web.Request, code: str | None) -> str:
        if self._authenticate:
            raise ApiError("refused", "The agent has its own authenticator. Send what that takes with each request.")
        if code is None and not has_token(request, self._token):
            raise ApiError("unauthorized", f"That is not the token: HEADRACE_TOKEN, or the data folder's {TOKEN_FILE}.")
        if code is not None and not self._passes.spend(code):
            raise ApiError("unauthorized", "This link is used up or too old. `headrace console` prints a new one.")
        return self._passes.issue("session")

    def _is_ours(self, authority: str) -> bool:
        if not (found := _AUTHORITY.fullmatch(authority)):
            return False
        try:
            ipaddress.ip_address(found["six"] or found["name"])
        except ValueError:
            return found["name"] in self._names
        return True


def _bearer(request: web.Request) -> str:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


def has_token(request: web.Request, token: bytes) -> bool:
    return hmac.compare_digest(_bearer(request).encode(errors="replace"), token)


async def named_by(function: Callable[[web.Request], object], request: web.Request, option: str) -> str | None:
    """The principal that the author's function finds in the request, or None for a refusal."""
    async with asyncio.timeout(_AUTHENTICATE_SECS):
        found = await asyncio.to_thread(function, request)
        named: object = await found if inspect.isawaitable(found) else found
    if not named:
        return None
    if not isinstance(named, str) or len(named) > _MAX_PRINCIPAL_CHARS:
        raise TypeError(f"`{option}` must return None, or a name of up to {_MAX_PRINCIPAL_CHARS} characters.")
    return named


def existing_token(data: Path) -> str:
    """That of a server which was started with this data folder and environment."""
    if token := os.environ.get("HEADRACE_TOKEN", "").strip():
        return token
    if not os.access(data / TOKEN_FILE, os.R_OK):
        raise SetupError(
            f"Cannot read a token from {data / TOKEN_FILE}. Set HEADRACE_TOKEN to the server's. "
            "An agent with its own authenticator has no links: open the console's URL."
        )
    return _kept(data / TOKEN_FILE)


def _token(host: Host) -> str:
    source = "HEADRACE_TOKEN"
    if not (token := os.environ.get(source, "").strip()):
        if host.data is None:
            raise SetupError(
                "The HTTP API needs HEADRACE_TOKEN, an authenticator, or a data folder to keep a token in."
            )
        host.token_file = host.data / TOKEN_FILE
        source = str(host.token_file)
        try:
            token = _kept(host.token_file)
        except OSError as error:
            raise SetupError(f"Cannot keep a token in {source}: {error.strerror}. Set HEADRACE_TOKEN.") from None
    if not _TOKEN.fullmatch(token):
        raise SetupError(f"{source} must hold 1 to 1,024 visible ASCII characters and no space. Change or remove it.")
    if len(token) < STRONG_CHARS:
        log.warning("The token in %s is short enough to guess. Use %d characters or more.", source, STRONG_CHARS)
    return token


def _kept(file: Path) -> str:
    """Processes that start together get the same token: the first whole file to be linked stands."""
    if not file.exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with NamedTemporaryFile("w", dir=file.parent) as new:
            print(secrets.token_urlsafe(32), file=new, flush=True)
            os.fsync(new.fileno())
            with suppress(FileExistsError):
                file.hardlink_to(new.name)
    if file.stat().st_mode & 0o077:
        file.chmod(0o600)
    return file.read_text("utf-8-sig", errors="replace").strip()
