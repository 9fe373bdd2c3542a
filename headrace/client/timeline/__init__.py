"""One run as turns, steps and calls, read from its journal. No actor needs to be up."""

from contextlib import aclosing

from headrace.client.posts import undelivered
from headrace.client.stalls import Lookout
from headrace.client.timeline.calls import shorten
from headrace.client.timeline.shapes import CallView, Timeline
from headrace.client.timeline.watcher import Watcher
from headrace.store.deployment import Deployment
from headrace.store.runs import checked_run

__all__ = ["CallView", "Timeline", "timeline_of"]


async def timeline_of(deployment: Deployment, run_id: str, call_chars: int | None) -> Timeline:
    watcher = Watcher(await checked_run(deployment, run_id))
    async with aclosing(deployment.journal.read(run_id)) as journal:
        async for entry in journal:
            watcher.add(entry)
    timeline = watcher.timeline()
    if call_chars is not None:
        for call in timeline.every_call():
            shorten(call, call_chars)
    timeline.stalls = await Lookout(deployment).stalls(watcher.run)
    timeline.undelivered = await undelivered(deployment, run_id)
    return timeline
