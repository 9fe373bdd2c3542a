"""Socket Mode: events over a WebSocket that the bridge opens, and opens again whenever it is in doubt."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import msgspec

from headrace.bridges.chat import RateLimitedError
from headrace.bridges.slack.api import Api
from headrace.bridges.slack.events import Listener
from headrace.errors import HeadraceError

log = logging.getLogger("headrace")

PING_SECS = 10.0
"""A socket that gives no pong in half of this is taken for dead."""
_FIRST_PAUSE_SECS = 0.25
_LONGEST_PAUSE_SECS = 30


class _Envelope(msgspec.Struct):
    type: str = ""
    envelope_id: str | None = None
    payload: msgspec.Raw = msgspec.Raw()


@asynccontextmanager
async def listening(
    http: aiohttp.ClientSession, api: Api, listener: Listener, troubles: dict[str, str]
) -> AsyncIterator[None]:
    async def listen() -> None:
        timeout = aiohttp.ClientWSTimeout(ws_close=1)
        async with http.ws_connect(await api.socket_url(), heartbeat=PING_SECS, timeout=timeout) as socket:
            async for frame in socket:
                if frame.type is not aiohttp.WSMsgType.TEXT:
                    continue
                envelope = msgspec.json.decode(frame.data, type=_Envelope)
                if envelope.type == "hello":
                    troubles.pop("slack", None)
                elif envelope.type == "disconnect":
                    return
                elif envelope.envelope_id and await listener.hear(bytes(envelope.payload)):
                    await socket.send_json({"envelope_id": envelope.envelope_id})

    async def keep_listening() -> None:
        pause_secs = _FIRST_PAUSE_SECS
        while True:
            why, least_secs = "It was closed, or fell silent.", 0.0
            try:
                await listen()
            except Exception as error:
                # Of a library's error only the type, since the socket's address holds a ticket.
                why = str(error) if isinstance(error, HeadraceError) else f"It failed ({type(error).__name__})."
                least_secs = error.secs if isinstance(error, RateLimitedError) else 0
            was_up = "slack" not in troubles
            troubles["slack"] = f"The socket to Slack is down. {why}"
            log.log(logging.INFO if was_up else logging.WARNING, "%s", troubles["slack"])
            pause_secs = _FIRST_PAUSE_SECS if was_up else min(pause_secs * 2, _LONGEST_PAUSE_SECS)
            await asyncio.sleep(max(pause_secs, least_secs))

    troubles["slack"] = "The socket to Slack is not open yet."
    task = asyncio.create_task(keep_listening())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
