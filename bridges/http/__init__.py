"""The HTTP API. To add routes, declare them as `routes.py` shows, and list their module in `ROUTES`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from headrace.bridges.hosting import Host
from headrace.bridges.http import console, control, reading, records, schedules, service, sessions, streams, tasks
from headrace.bridges.http.access import Access
from headrace.bridges.http.dispatch import application
from headrace.bridges.http.holds import Holds
from headrace.bridges.http.routes import PREFIX, Api

_MODULES = (service, sessions, tasks, control, reading, records, streams, schedules)
ROUTES = tuple(route for module in _MODULES for route in module.routes)

MAX_WAITS = 1024
MAX_STREAMS = 256


@asynccontextmanager
async def start(host: Host) -> AsyncIterator[None]:
    schedules.check_tokens(host.config)
    api = Api(host, Access(host), ROUTES, Holds("waiting requests", MAX_WAITS), Holds("event streams", MAX_STREAMS))
    host.app.add_subapp(PREFIX, application(api))
    console.add_to(host.app)
    host.console_link = api.access.link
    watching = [asyncio.create_task(holds.watch()) for holds in (api.waits, api.streams)]
    try:
        yield
    finally:
        for task in watching:
            task.cancel()
