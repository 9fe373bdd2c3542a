"""From a request to a handler's checked arguments, and from what it returns to a response."""

import asyncio
import re
from codecs import BOM_UTF8
from functools import partial
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from headrace.bridges.http.problems import ApiError, response_to
from headrace.bridges.http.routes import Api, Caller, Route
from headrace.messages.base import encode
from headrace.telemetry import traceparent

_BODY_SECS = 120
_SAFE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def application(api: Api) -> web.Application:
    """One of its own, so that nothing here touches the webhooks on the same listener."""
    app = web.Application(middlewares=[_with_problems])
    app.on_response_prepare.append(_add_safe_headers)
    app.on_shutdown.extend((api.waits.stop, api.streams.stop))
    for route in sorted(api.routes, key=lambda route: route.path):
        pattern = re.sub(r"{(\w+)}", r"{\1:[^/]+}", route.path)
        app.router.add_route(route.method, pattern, partial(_serve, api, route))
    return app


@web.middleware
async def _with_problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Exception as error:
        return response_to(error, request)


async def _add_safe_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SAFE_HEADERS)


async def _serve(api: Api, route: Route, request: web.Request) -> web.StreamResponse:
    caller = Caller(api, request, None)
    traceparent.incoming.set(traceparent.among(request.headers))
    if not route.open:
        api.access.check_site(request)
        caller.principal = await api.access.principal(request)
    types = route.types
    given = {name: _converted(request.match_info[name], types[name], f"`{name}`") for name in route.path_names}
    if "query" in types:
        given["query"] = _query(request, types["query"])
    if "body" in types:
        given["body"] = _decoded(await _body(request, route.max_body_bytes), types["body"])
    if "run_id" in given and not await caller.client.exists(given["run_id"]):
        raise ApiError("unknown_run", f"There is no run {given['run_id']!r}.")
    answer = await route.handler(caller, **given)
    if isinstance(answer, web.StreamResponse):
        return answer
    return web.Response(body=encode(answer), status=caller.status, content_type="application/json")


def _query(request: web.Request, kind: Any) -> Any:
    known = kind.__struct_fields__
    for name in request.query:
        if name not in known:
            raise ApiError("invalid_request", f"There is no parameter {name!r}. Those here are: {', '.join(known)}.")
    if len(values := dict(request.query)) < len(request.query):
        raise ApiError("invalid_request", "A parameter is given twice. Give each once.")
    return _converted(values, kind, "The query")


def _converted(texts: object, kind: Any, what: str) -> Any:
    try:
        encode(texts)  # Bytes that are not UTF-8 arrive as surrogates.
        return msgspec.convert(texts, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ApiError("invalid_request", f"{what} is not valid: {error}.") from None


async def _body(request: web.Request, max_bytes: int) -> bytes:
    if not request.body_exists:
        return b""
    if request.content_type != "application/json":
        raise ApiError("not_json", "Send the body as JSON, with `Content-Type: application/json`.")
    too_large = ApiError("too_large", f"The body has more than {max_bytes >> 20} MiB, the limit here. Send less.")
    if (request.content_length or 0) > max_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECS):
            async for chunk in request.content.iter_any():
                body += chunk
                if len(body) > max_bytes:
                    raise too_large
    except TimeoutError:
        raise ApiError("request_timeout", f"The body did not arrive within {_BODY_SECS} s. Send it again.") from None
    except (web.RequestPayloadError, ConnectionError):
        raise ApiError("invalid_request", "The body broke off, or does not fit its encoding. Send it again.") from None
    return bytes(body)


def _decoded(body: bytes, kind: Any) -> Any:
    try:
        return msgspec.json.decode(body.removeprefix(BOM_UTF8) or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ApiError("invalid_request", f"The body is not valid: {error}.") from None
