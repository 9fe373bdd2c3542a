# mypy: disable-error-code="import-not-found, untyped-decorator"
"""Restate: the plain loop in a handler, with each model call and tool call in `ctx.run_typed`.

on_restate.py openai|aiohttp
"""

import asyncio
import os
import socket
import sys
from contextlib import suppress
from functools import partial

import aiohttp
import hypercorn.asyncio
import restate
import uvloop

from benchmarks import task
from benchmarks.workers.batches import take_batches
from benchmarks.workers.loop import Ask, converse, over_aiohttp, over_openai_sdk

_POLL_SECS = 0.01
_UNLIMITED = 2**31 - 1


def agent_service(ask: Ask) -> restate.Service:
    service = restate.Service("agent")

    @service.handler()
    async def run(ctx: restate.Context, prompt: str) -> str:
        return await converse(
            lambda history: ctx.run_typed("model", ask, restate.RunOptions(), history),
            partial(ctx.run_typed, "tool", task.fetch),
            prompt,
        )

    return service


async def until_accepted(http: aiohttp.ClientSession, method: str, url: str, body: object = None) -> None:
    while True:
        with suppress(aiohttp.ClientError):
            async with http.request(method, url, json=body, raise_for_status=True):
                return
        await asyncio.sleep(_POLL_SECS)


async def main(client: str) -> None:
    admin, ingress = os.environ["BENCH_ADMIN_URL"], os.environ["BENCH_INGRESS_URL"]
    listener = socket.create_server(("127.0.0.1", 0))
    endpoint = f"http://127.0.0.1:{listener.getsockname()[1]}"
    # Restate sends all invocations over one HTTP/2 connection, which hypercorn's defaults would cap and close.
    config = hypercorn.Config.from_mapping(
        bind=[f"fd://{listener.detach()}"],
        h2_max_concurrent_streams=_UNLIMITED,
        keep_alive_max_requests=_UNLIMITED,
        keep_alive_timeout=_UNLIMITED,
    )
    async with aiohttp.ClientSession() as http, asyncio.TaskGroup() as group:
        app = restate.app([agent_service(over_openai_sdk() if client == "openai" else over_aiohttp(http))])
        done = asyncio.Event()
        group.create_task(hypercorn.asyncio.serve(app, config, shutdown_trigger=done.wait))
        await until_accepted(http, "POST", f"{admin}/deployments", {"uri": endpoint})
        await until_accepted(http, "GET", f"{ingress}/restate/health")

        async def run(prompt: str) -> str:
            async with http.post(f"{ingress}/agent/run", json=prompt) as response:
                return str(await response.json())

        await take_batches(run)
        done.set()


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
