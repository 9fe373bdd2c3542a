"""Activity as Server-Sent Events. An event's id is its cursor, so any server can resume any stream."""

import asyncio
from contextlib import aclosing, suppress
from typing import Annotated

from aiohttp import web
from msgspec import Meta

from headrace.bridges.http.events import Ready, StreamEvent, Text, public
from headrace.bridges.http.problems import problem_of
from headrace.bridges.http.reading import Cutting
from headrace.bridges.http.routes import Caller, Routes
from headrace.messages.base import encode

MEDIA_TYPE = "text/event-stream"
HEARTBEAT_SECS = 15.0
STALLED_SECS = 60.0
"""A reader that takes nothing for this long is cut off. It loses nothing, since it can resume."""

routes = Routes("events")


class Following(Cutting, frozen=True):
    cursor: Annotated[str, Meta(description="`start`, `now` or an event's id. Last-Event-ID overrides it.")] | None = (
        None
    )
    follow: Annotated[bool, Meta(description="If false, the stream ends after what is stored.")] = True
    deltas: Annotated[bool, Meta(description="Whether live text is sent.")] = True


@routes.get("/events", media_type=MEDIA_TYPE, errors=("too_many_connections",))
async def follow_all(caller: Caller, query: Following) -> web.StreamResponse:
    """Follow all runs, by default from now."""
    return await _stream(caller, None, query, "now")


@routes.get("/runs/{run_id}/events", media_type=MEDIA_TYPE, errors=("too_many_connections",))
async def follow_run(caller: Caller, run_id: str, query: Following) -> web.StreamResponse:
    """Follow one run, by default from its start."""
    return await _stream(caller, run_id, query, "start")


async def _stream(caller: Caller, run_id: str | None, query: Following, default: str) -> web.StreamResponse:
    request, holds = caller.request, caller.api.streams
    cursor = await caller.client.cursor(run_id, request.headers.get("Last-Event-ID") or query.cursor or default)
    response = web.StreamResponse(headers={"Content-Type": MEDIA_TYPE, "X-Accel-Buffering": "no"})
    writing = asyncio.Lock()

    async def send(frame: bytes) -> None:
        """It waits for a slow reader, and so does the feed behind it."""
        try:
            async with writing, asyncio.timeout(STALLED_SECS):
                await response.write(frame)
        except TimeoutError:
            if request.transport:
                request.transport.abort()
            raise ConnectionResetError from None

    async def beat() -> None:
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(HEARTBEAT_SECS)
                await send(b":\n\n")

    async def relay() -> None:
        await send(b"retry: 1000\n" + _frame(Ready(), cursor))
        async with aclosing(caller.client.activity(run_id, cursor=cursor, follow=query.follow)) as feed:
            async for event in feed:
                match public(event, query.call_chars):
                    case None:
                        pass
                    case Text() as text:
                        if query.deltas:
                            await send(_frame(text))
                    case stored:
                        await send(_frame(stored, event.cursor))

    holds.check_room()
    with suppress(ConnectionError):
        async with holds.hold(request):
            await response.prepare(request)
            beating = asyncio.create_task(beat())
            try:
                await relay()
            except ConnectionError:
                raise
            except Exception as error:
                await send(b"event: problem\ndata: %s\n\n" % encode(problem_of(error, request)))
            finally:
                beating.cancel()
    return response


def _frame(event: StreamEvent, cursor: str | None = None) -> bytes:
    """JSON has no raw line break, so no text in an event can end it or forge another."""
    head = f"id: {cursor}\n" if cursor else ""
    return f"{head}event: {event.__struct_config__.tag}\ndata: ".encode() + encode(event) + b"\n\n"
