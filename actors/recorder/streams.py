"""What the recorder asks of the run streams themselves: how far they go, and what they have lost."""

import asyncio
from collections import Counter
from typing import NamedTuple

from headrace.store.deployment import Deployment
from headrace.store.records.wire import Cursor
from headrace.subjects import FATE_LANE


class Head(NamedTuple):
    """A run stream at one moment."""

    created: str
    seq: int
    removed: int
    """How many of the entries up to `seq` it no longer has."""


async def heads(deployment: Deployment) -> list[Head]:
    async def head(shard: int) -> Head:
        info = await deployment.bus.stream_info(deployment.names.run_stream(shard))
        if info is None:
            return Head("", 0, 0)
        state = info["state"]
        return Head(info["created"], state["last_seq"], state["last_seq"] - state["messages"])

    return await asyncio.gather(*map(head, range(deployment.names.shards)))


async def continues(deployment: Deployment, shard: int, cursor: Cursor, head: Head) -> bool:
    """False if the stream was made anew since the cursor was in it, or set back by a restore."""
    if cursor.created != head.created or cursor.seq > head.seq:
        return False
    if not cursor.seq:
        return True
    names = deployment.names
    stored = await deployment.bus.next(names.run_stream(shard), names.entries(shard), cursor.seq - 1)
    return stored is None or stored.seq != cursor.seq or stored.at == cursor.at


async def count_entries(deployment: Deployment, shard: int) -> Counter[str]:
    """By run, without those that were pruned."""
    names = deployment.names
    counts: Counter[str] = Counter()
    by_subject = await deployment.bus.subject_counts(names.run_stream(shard), names.entries(shard))
    for subject, count in by_subject.items():
        counts[names.run_and_lane(subject)[0]] += count
    return Counter({run: n for run, n in counts.items() if n > 2 or names.entry(run, FATE_LANE) not in by_subject})
