"""Socket Mode: events over a WebSocket that the bridge opens, and opens again whenever it is in doubt."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import msgspec

from headrace.bridges.chat import TemporaryError, background, keep_trying
from headrace.bridges.slack.api import Api
from headrace.bridges.slack.events import Listener

PING_SECS = 10.0
"""A socket that gives no pong in half of this is taken for dead."""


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
                    break
                elif envelope.envelope_id and await listener.hear(bytes(envelope.payload)):
                    await socket.send_json({"envelope_id": envelope.envelope_id})
        raise TemporaryError("It was closed, or fell silent.")

    troubles["slack"] = "The socket to Slack is not open yet."
    async with background(keep_trying(listen, troubles, "slack", "The socket to Slack is down.")):
        yield
