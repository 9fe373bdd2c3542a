"""Declaring routes. A handler's signature is the one source of what is checked, and of the OpenAPI document.

    routes = Routes("schedules")

    @routes.post("/schedules/{name}/trigger", errors=("refused",))
    async def trigger(caller: Caller, name: str, body: Trigger, query: Waiting) -> Firing:
        "Fire a schedule now."

`body` and `query` are structs, and the other parameters come from the path. A `run_id` there is known to exist.
"""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from secrets import token_hex
from typing import Any, TypeVar, get_type_hints

from aiohttp import web

from headrace import ids
from headrace.bridges.hosting import Host
from headrace.bridges.http.access import Access
from headrace.bridges.http.holds import Holds
from headrace.bridges.http.problems import ApiError, Code
from headrace.client import Client
from headrace.errors import UsageError
from headrace.messages.base import encode

PREFIX = "/headrace/v1"
MAX_BODY_BYTES = 1 << 20
KEY_HEADER = "Idempotency-Key"
KEY_PATTERN = "[ -~]{1,256}"

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[object]])


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    tag: str
    handler: Callable[..., Awaitable[object]]
    errors: tuple[Code, ...] = ()
    """Beside those that any route can give."""
    statuses: tuple[int, ...] = (200,)
    """Those that come with the handler's own answer. It picks one in `Caller.status`."""
    media_type: str = "application/json"
    """With another, the handler makes the response itself."""
    keyed: bool = False
    """Whether it uses `Caller.task_id`, and so takes an idempotency key."""
    open: bool = False
    max_body_bytes: int = MAX_BODY_BYTES

    @cached_property
    def types(self) -> dict[str, Any]:
        """By parameter, and for `return`."""
        return get_type_hints(self.handler, include_extras=True)

    @cached_property
    def path_names(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.path)


class Routes(list[Route]):
    def __init__(self, tag: str) -> None:
        self._tag = tag

    def _add(self, method: str, path: str, **options: Any) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.append(Route(method, path, self._tag, handler, **options))
            return handler

        return add

    def get(self, path: str, **options: Any) -> Callable[[Handler], Handler]:
        """The options are the fields of `Route`."""
        return self._add("GET", path, **options)

    def post(self, path: str, **options: Any) -> Callable[[Handler], Handler]:
        return self._add("POST", path, **options)


@dataclass(frozen=True, slots=True)
class Api:
    """What all requests share."""

    host: Host
    access: Access
    routes: tuple[Route, ...]
    waits: Holds
    streams: Holds


@dataclass(slots=True)
class Caller:
    api: Api
    request: web.Request
    principal: str | None
    """As the authenticator named them. With the token, None."""
    status: int = 200

    @property
    def client(self) -> Client:
        return self.api.host.client

    def acting_as(self, claimed: str | None) -> str | None:
        if self.principal and claimed not in (None, self.principal):
            raise ApiError("wrong_principal", f"You are signed in as {self.principal}. Leave out `principal`.")
        return self.principal or claimed

    def task_id(self) -> str:
        """With an idempotency key, the same id whenever this caller sends that key to this path."""
        key = self.request.headers.get(KEY_HEADER)
        if key is None:
            return token_hex(12)
        if not re.fullmatch(KEY_PATTERN, key):
            raise ApiError("invalid_request", f"{KEY_HEADER} must have 1 to 256 printable ASCII characters.")
        return "http-" + ids.key(encode([self.principal, self.request.path.lower(), key]).decode())


@contextmanager
def refusing(code: Code) -> Iterator[None]:
    """What the client refuses within the block gets this code."""
    try:
        yield
    except UsageError as error:
        raise ApiError(code, str(error)) from None
