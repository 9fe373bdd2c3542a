"""The OpenAPI document, from the types in the handlers' signatures."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from http import HTTPStatus
from importlib.metadata import version
from operator import or_
from types import NoneType
from typing import Any, get_args

import msgspec

from headrace.bridges.http.events import StreamEvent
from headrace.bridges.http.problems import STATUS, Code, Problem
from headrace.bridges.http.routes import KEY_HEADER, KEY_PATTERN, PREFIX, Route
from headrace.bridges.http.schemas import Json, Schemas
from headrace.bridges.http.streams import MEDIA_TYPE

_JSON = "application/json"
_ANYWHERE: tuple[Code, ...] = (
    "invalid_request",
    "unauthorized",
    "foreign_host",
    "foreign_origin",
    "internal_error",
    "unavailable",
)
_WITH_A_BODY: tuple[Code, ...] = ("invalid_request", "request_timeout", "too_large", "not_json")
_OF_A_RUN: tuple[Code, ...] = ("unknown_run", "unreadable_run")


def openapi(routes: Sequence[Route]) -> Json:
    schemas = Schemas([Problem, StreamEvent, *(kind for route in routes for kind in _kinds(route))])
    paths: dict[str, Json] = defaultdict(dict)
    for route in routes:
        paths[PREFIX + route.path][route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Headrace", "version": version("headrace")},
        "security": [{"token": []}],
        "paths": dict(paths),
        "components": {
            "schemas": schemas.components | {"StreamEvent": schemas.of(StreamEvent)},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _kinds(route: Route) -> Iterator[Any]:
    yield from (kind for _, _, kind, _ in _parameters(route))
    if "body" in route.types:
        yield route.types["body"]
    if route.media_type == _JSON:
        yield route.types["return"]


def _parameters(route: Route) -> Iterator[tuple[str, str, Any, Any]]:
    """The name, place, type and default of each. A query has no null: the parameter is left out."""
    for name in route.path_names:
        yield name, "path", route.types[name], msgspec.NODEFAULT
    for field in msgspec.structs.fields(route.types["query"]) if "query" in route.types else ():
        kind = field.type
        if field.default is None:
            kind = reduce(or_, (each for each in get_args(kind) if each is not NoneType))
        yield field.name, "query", kind, field.default


def _operation(route: Route, schemas: Schemas) -> Json:
    parameters = [
        {
            "name": name,
            "in": place,
            "required": default is msgspec.NODEFAULT,
            "schema": schemas.of(kind) | ({} if default in (None, msgspec.NODEFAULT) else {"default": default}),
        }
        for name, place, kind, default in _parameters(route)
    ]
    if route.keyed:
        parameters.append(
            {"name": KEY_HEADER, "in": "header", "schema": {"type": "string", "pattern": f"^{KEY_PATTERN}$"}}
        )
    if route.media_type == MEDIA_TYPE:
        parameters.append({"name": "Last-Event-ID", "in": "header", "schema": {"type": "string"}})
    operation: Json = {
        "operationId": route.handler.__name__,
        "summary": inspect.getdoc(route.handler),
        "tags": [route.tag],
        "parameters": parameters,
        "responses": _problems(route, schemas)
        | {str(status): _answer(route, status, schemas) for status in route.statuses},
    }
    if body := route.types.get("body"):
        required = any(field.required for field in msgspec.structs.fields(body))
        operation["requestBody"] = {"required": required, "content": {_JSON: {"schema": schemas.of(body)}}}
    return operation | ({"security": []} if route.open else {})


def _answer(route: Route, status: int, schemas: Schemas) -> Json:
    content = {"schema": schemas.of(route.types["return"])} if route.media_type == _JSON else {}
    described = (
        "The data of each event is a StreamEvent." if route.media_type == MEDIA_TYPE else HTTPStatus(status).phrase
    )
    return {"description": described, "content": {route.media_type: content}}


def _problems(route: Route, schemas: Schemas) -> Json:
    codes = {*route.errors, *(() if route.open else _ANYWHERE)}
    codes.update(_WITH_A_BODY if "body" in route.types else (), _OF_A_RUN if "run_id" in route.path_names else ())
    return {
        str(status): {
            "description": ", ".join(sorted(code for code in codes if STATUS[code] == status)),
            "content": {_JSON: {"schema": schemas.of(Problem)}},
        }
        for status in sorted({STATUS[code] for code in codes})
    }
