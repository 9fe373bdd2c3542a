"""Looking at what a prune has left."""

import os

from headrace.bus import reader
from headrace.store.blobs import described
from tests.support import hosting
from tests.support.waiting import eventually


def hosted(url, model, folder=None, kinds=hosting.NO_SANDBOX, **options):
    return hosting.hosted(url, model, folder, kinds, root=os.environ.get("HEADRACE_ROOT", "headrace"), **options)


async def prune_all(client, **choice):
    """Once intake has acknowledged its tasks, since until then their runs are spared."""
    deployment = client.deployment

    async def taken_in():
        return await deployment.bus.next(deployment.names.task_stream, deployment.names.tasks, 0) is None

    await eventually(taken_in)
    return await client.prune(0, **{"grace_secs": 0} | choice)


async def lanes(deployment, run):
    return [entry.lane async for entry in deployment.journal.read(run)]


async def stored_objects(deployment):
    """The name of each object, and how many sets of chunks there are."""
    bus, names, chunks = deployment.bus, set(), 0
    for stream in await bus.stream_names("$O.*.M.>"):
        if (bucket := stream.removeprefix("OBJ_")).startswith(deployment.names.stream("")):
            names |= {described(bucket, each)[0] async for each in reader.read(bus, stream, f"$O.{bucket}.M.>")}
            chunks += len(await bus.subject_counts(stream, f"$O.{bucket}.C.>"))
    return names, chunks


async def count(deployment, stream):
    return (await deployment.bus.stream_info(stream))["state"]["messages"]
