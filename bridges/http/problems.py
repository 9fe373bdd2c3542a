"""Errors as the API reports them: a stable code, and a message that names the cause and the fix."""

import logging
from typing import Literal

from aiohttp import web
from msgspec import Struct

from headrace.client.schedules import ReusedIdError, UnknownScheduleError
from headrace.client.sql import NoRecorderError
from headrace.errors import DamagedError, NewerFormatError, PrunedError, SetupError, UsageError
from headrace.messages.base import encode

log = logging.getLogger("headrace")

Code = Literal[
    "invalid_request",
    "unauthorized",
    "foreign_host",
    "foreign_origin",
    "wrong_principal",
    "not_found",
    "unknown_run",
    "unknown_task",
    "unknown_call",
    "unknown_address",
    "unknown_schedule",
    "no_such_file",
    "method_not_allowed",
    "request_timeout",
    "refused",
    "too_large",
    "not_json",
    "invalid_task",
    "unknown_agent",
    "key_reused",
    "too_many_connections",
    "internal_error",
    "unreadable_run",
    "unavailable",
    "no_recorder",
    "storage_full",
]

STATUS: dict[Code, int] = {
    "invalid_request": 400,
    "unauthorized": 401,
    "foreign_host": 403,
    "foreign_origin": 403,
    "wrong_principal": 403,
    "not_found": 404,
    "unknown_run": 404,
    "unknown_task": 404,
    "unknown_call": 404,
    "unknown_address": 404,
    "unknown_schedule": 404,
    "no_such_file": 404,
    "method_not_allowed": 405,
    "request_timeout": 408,
    "refused": 409,
    "too_large": 413,
    "not_json": 415,
    "invalid_task": 422,
    "unknown_agent": 422,
    "key_reused": 422,
    "too_many_connections": 429,
    "internal_error": 500,
    "unreadable_run": 500,
    "unavailable": 503,
    "no_recorder": 503,
    "storage_full": 507,
}

_MESSAGE_CHARS = 2000


class Problem(Struct, frozen=True):
    """The body of every error. Programs should go by `code`, since a `message` may be reworded."""

    code: Code
    message: str


class ApiError(Exception):
    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


def problem_of(error: Exception, request: web.Request) -> Problem:
    code: Code
    message = str(error)
    match error:
        case ApiError():
            code = error.code
        case web.HTTPNotFound():
            code, message = "not_found", "There is no such path. /headrace/v1/openapi.json lists the paths."
        case web.HTTPMethodNotAllowed():
            code, message = "method_not_allowed", f"This path takes {', '.join(sorted(error.allowed_methods))}."
        case UnknownScheduleError():
            code = "unknown_schedule"
        case ReusedIdError():
            code = "key_reused"
        case PrunedError():
            code = "unknown_run"
        case UsageError():
            code = "invalid_request"
        case NoRecorderError():
            code = "no_recorder"
        case SetupError():
            code = "unavailable"
        case DamagedError() | NewerFormatError():
            code = "unreadable_run"
        case _:
            # By its route, since a path or a query can hold a secret.
            resource = request.match_info.route.resource
            log.error("%s %s failed.", request.method, resource and resource.canonical, exc_info=error)
            code, message = "internal_error", "The request failed. The server's log has the cause."
    return Problem(code, message[:_MESSAGE_CHARS].encode(errors="replace").decode())


def response_to(error: Exception, request: web.Request) -> web.Response:
    problem = problem_of(error, request)
    response = web.Response(body=encode(problem), status=STATUS[problem.code], content_type="application/json")
    if isinstance(error, web.HTTPMethodNotAllowed):
        response.headers["Allow"] = error.headers["Allow"]
    elif problem.code == "unauthorized":
        response.headers["WWW-Authenticate"] = "Bearer"
    elif response.status in (429, 503):
        response.headers["Retry-After"] = "1"
    return response
