"""The host: runs an agent's Python tools, from the folder that it was started with."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial

import msgspec

from headrace.actors.calls import Job, open_worker
from headrace.actors.site import Site
from headrace.agent.tools import Tool
from headrace.messages.entries import CallTool, Returned
from headrace.messages.wire import MAX_TEXT_BYTES

log = logging.getLogger("headrace")

_WINDOW = 64
_THREADS = 4096
"""Made as needed, and more than the windows admit: a call is claimed, so it must not wait for a thread."""
_IDLE_SECS = 24 * 3600
"""The consumers for code that no host runs any longer go away."""


@asynccontextmanager
async def start(site: Site) -> AsyncIterator[None]:
    agent = site.options.agent
    if agent is None or not agent.tools:
        yield
        return
    threads = ThreadPoolExecutor(_THREADS, "headrace-tool")

    async def perform(job: Job) -> Returned:
        assert isinstance(job.order, CallTool)
        return await _call(agent.tools[job.order.tool], job.order, threads)

    try:
        async with open_worker(site, "host", perform) as worker:
            await worker.take(str(agent.revision.code), window=_WINDOW, idle_secs=_IDLE_SECS)
            yield
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


async def _call(tool: Tool, order: CallTool, threads: ThreadPoolExecutor) -> Returned:
    """Whatever goes wrong in the user's function is feedback for the model."""
    try:
        function = partial(tool.function, **tool.bind(order.arguments))
    except msgspec.ValidationError as error:
        return Returned(order.call, f"This call was not run: its arguments are not valid. {error}.", True)
    try:
        if inspect.iscoroutinefunction(tool.function):
            value = await function()
        else:
            value = await asyncio.get_running_loop().run_in_executor(threads, _in_thread, function)
            if inspect.isawaitable(value):
                value = await value
        output = value.encode(errors="replace") if isinstance(value, str) else msgspec.json.encode(value, enc_hook=str)
    except (Exception, SystemExit) as error:
        log.info("The tool %s raised", order.tool, exc_info=True)
        return Returned(order.call, f"{type(error).__name__}: {error}".encode(errors="replace").decode(), True)
    if len(output) > MAX_TEXT_BYTES:
        return Returned(
            order.call, f"The tool ran, but its result is over the limit of {MAX_TEXT_BYTES:,} bytes.", True
        )
    return Returned(order.call, output.decode())


def _in_thread(function: Callable[[], object]) -> object:
    try:
        return function()
    except StopIteration as error:  # A future cannot carry this one, and would never end.
        raise RuntimeError("the tool raised StopIteration") from error
