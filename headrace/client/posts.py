"""Handing a text to a bridge, and learning what a bridge could not deliver."""

from contextlib import aclosing

import msgspec

from headrace import ids
from headrace.bus import reader
from headrace.errors import UsageError
from headrace.messages.base import FORMAT, decode_stored, encode
from headrace.messages.posts import MAX_POST_CHARS, Destination, Post, Undelivered
from headrace.store.deployment import Deployment
from headrace.store.runs import checked_run

_UNDELIVERED = msgspec.json.Decoder(Undelivered)


async def post(
    deployment: Deployment, destination: str, text: str, key: str, run_id: str | None, origin: str | None = None
) -> bool:
    to, names = Destination.parse(destination), deployment.names
    if not text.strip() or len(text) > MAX_POST_CHARS:
        raise UsageError(f"A post needs a text of 1 to {MAX_POST_CHARS:,} characters, and this has {len(text):,}.")
    if run_id:
        await checked_run(deployment, run_id)
    if await deployment.bus.stream_info(names.bridge_stream(to.bridge)) is None:
        raise UsageError(
            f"No bridge named {to.bridge} has ever run on this deployment. Check the name, or start that bridge."
        )
    try:
        subject = names.bridge(to.bridge, f"out.{to.line}.post.{ids.key(f'{to.place} {key}')}")
        data = encode(Post(FORMAT, to.place, text, run_id, origin))
    except UnicodeError as error:
        raise UsageError(f"The post is not valid text: {error}.") from None
    return await deployment.bus.append(subject, data, 0) is not None


async def undelivered(deployment: Deployment, run_id: str) -> tuple[Undelivered, ...]:
    bus, names = deployment.bus, deployment.names
    subject = names.bridge("*", f"failed.{run_id}.*")
    found: list[Undelivered] = []
    for stream in await bus.stream_names(subject):
        if first := await bus.next(stream, subject, 0):
            async with aclosing(reader.read(bus, stream, subject, first.seq)) as later:
                failures = [first, *[stored async for stored in later]]
            found += [decode_stored(stored.data, _UNDELIVERED, stored.subject) for stored in failures]
    return tuple(found)
