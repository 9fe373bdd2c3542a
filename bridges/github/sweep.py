"""Having GitHub send again what it failed to deliver. Its own log says which, so nothing is stored here."""

import asyncio
import logging
import time
from contextlib import aclosing
from functools import partial

from headrace.bridges import chat
from headrace.bridges.github.api import Api, RefusedError
from headrace.bridges.github.events import ACTIONS
from headrace.bridges.github.objects import Delivery
from headrace.bridges.hosting import Host

log = logging.getLogger("headrace")

_PATH = "app/hook/deliveries"
_KEPT_SECS = 3 * 24 * 3600
_EVERY_SECS = 600
_OVERLAP_SECS = 120
"""For the two clocks, and for the log's delay."""
_MOST_PAGES = 100


async def keep_sweeping(api: Api, host: Host) -> None:
    """Also while the bridge is up, since a proxy or the server may have been down."""
    while not host.url:  # The listener comes up right after the last bridge has started.
        await asyncio.sleep(0.05)
    since = time.time() - _KEPT_SECS
    while True:
        began = time.time()
        await chat.keep_trying(partial(_sweep, api, since), host.troubles, "github", "Missed events are not fetched.")
        since = began - _OVERLAP_SECS
        await asyncio.sleep(_EVERY_SECS)


async def _sweep(api: Api, since: float) -> None:
    attempts: list[Delivery] = []
    async with aclosing(api.pages(None, _PATH, list[Delivery], {}, _MOST_PAGES)) as pages:
        async for page in pages:
            attempts += (recent := [each for each in page if each.delivered_at.timestamp() >= since])
            if len(recent) < len(page):
                break
    settled = {each.guid for each in attempts if 200 <= each.status_code < 300}
    for each in reversed(attempts):  # The log has the newest first.
        if each.guid not in settled and each.action in ACTIONS.get(each.event, ()):
            settled.add(each.guid)
            try:
                await api.call(None, "POST", f"{_PATH}/{each.id}/attempts")
            except RefusedError as error:
                log.warning("The missed event %s is lost. %s", each.guid, error)
