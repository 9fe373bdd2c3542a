"""Asking a recorder."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import date

from nats.aio.msg import Msg

from headrace.bus.requests import status
from headrace.errors import SetupError, UnavailableError, UsageError
from headrace.messages.base import encode
from headrace.messages.sql import HEARTBEAT_SECS, PART_HEADER, Query, Rows, Scalar, read_answer, read_query
from headrace.store.deployment import Deployment

Value = Scalar | date | Sequence[Scalar]
Parameters = Sequence[Value] | Mapping[str, Value]

_SILENCE_SECS = 10 * HEARTBEAT_SECS
_TRIES = 2


class NoRecorderError(SetupError):
    """Nobody answers queries in this deployment."""


def new_query(sql: str, parameters: Parameters, timeout_secs: float) -> Query:
    try:
        return read_query(encode({"sql": sql, "parameters": parameters, "timeout_secs": timeout_secs}))
    except (TypeError, UnicodeError) as error:
        raise UsageError(f"The query is not valid: {error}.") from None


async def ask(deployment: Deployment, query: Query) -> Rows:
    """A query changes nothing, so one whose recorder falls silent is put again."""
    for _ in range(_TRIES):
        if answer := await _answer(deployment, query):
            return read_answer(answer)
    raise UnavailableError(
        "No answer came from the recorder. Check that it and the server are up, and that this key may query it."
    )


async def _answer(deployment: Deployment, query: Query) -> bytes | None:
    bus = deployment.bus
    inbox = bus.connection.new_inbox()
    arrivals: asyncio.Queue[Msg] = asyncio.Queue()
    subscription = await bus.connection.subscribe(inbox, cb=arrivals.put)
    parts: list[bytes] = []
    try:
        await bus.connection.publish(deployment.names.sql, encode(query), inbox)
        while True:
            async with asyncio.timeout(_SILENCE_SECS):
                message = await arrivals.get()
            if status(message):
                raise NoRecorderError("No recorder is up. Start one with `headrace up` or `headrace actor recorder`.")
            if part := (message.headers or {}).get(PART_HEADER):
                parts.append(message.data)
                number, count = map(int, part.split("/"))
                if number != len(parts):
                    return None
                if number == count:
                    return b"".join(parts)
    except TimeoutError:
        return None
    finally:
        await bus.unsubscribe(subscription)
