"""The floor: the plain loop, which stores nothing."""

from functools import partial

import aiohttp
import uvloop

from benchmarks import task
from benchmarks.workers.batches import take_batches
from benchmarks.workers.loop import converse, over_aiohttp


async def main() -> None:
    async with aiohttp.ClientSession() as http:
        await take_batches(partial(converse, over_aiohttp(http), task.fetch))


if __name__ == "__main__":
    uvloop.run(main())
