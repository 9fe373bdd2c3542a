"""The route with which a browser signs in, so that it never keeps the token."""

import time
from typing import Annotated

from msgspec import Meta, Struct

from headrace.bridges.http.passes import LIFE_SECS
from headrace.bridges.http.routes import Caller, Routes

routes = Routes("service")


class SignIn(Struct, frozen=True, forbid_unknown_fields=True):
    """`code` is that of a sign-in link. Without one, send the token as to any route."""

    code: Annotated[str, Meta(max_length=256)] | None = None


class Session(Struct, frozen=True):
    """`session` stands in for the token until `expires_at`, except that it opens no further session."""

    session: str
    expires_at: float


@routes.post("/sessions", open=True, errors=("unauthorized", "foreign_host", "foreign_origin", "refused"))
async def open_session(caller: Caller, body: SignIn) -> Session:
    """Exchange the code of a sign-in link, or the token, for a session."""
    caller.api.access.check_site(caller.request)
    return Session(caller.api.access.session(caller.request, body.code), time.time() + LIFE_SECS["session"])
