"""Take every result with FastStream, and nothing of Headrace: NATS_URL=... python faststream_subscriber.py

It needs `pip install 'faststream[nats]'`.
The consumer is durable, so results that come while this is down are printed when it is back. A result can come
twice, with the same `result_id`.
"""

import asyncio
import os
from dataclasses import dataclass

from faststream import FastStream
from faststream.nats import JStream, NatsBroker, PullSub


@dataclass
class Result:
    result_id: str
    task_id: str
    state: str
    response: str


broker = NatsBroker(os.environ["NATS_URL"], logger=None)
results = JStream("HEADRACE_RESULTS", declare=False)


@broker.subscriber("headrace.results", stream=results, durable="printer", pull_sub=PullSub())
async def show(result: Result) -> None:
    print(f"{result.task_id} {result.state}: {result.response}", flush=True)


if __name__ == "__main__":
    asyncio.run(FastStream(broker, logger=None).run())
