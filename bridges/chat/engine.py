"""Putting a platform on the engine."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from headrace import ids
from headrace.bridges.chat.inbox import Inbox
from headrace.bridges.chat.outbox import Outbox
from headrace.bridges.chat.platform import Platform
from headrace.bridges.chat.progress import Progress
from headrace.bridges.chat.records import Records
from headrace.bridges.chat.results import Sorter
from headrace.bridges.chat.scene import Scene
from headrace.bridges.hosting import Host
from headrace.messages.bridges import Chat


@asynccontextmanager
async def connect(host: Host, platform: Platform, settings: Chat) -> AsyncIterator[Inbox]:
    """For the length of the block, handle this platform's events and deliver to it."""
    records = Records(host.client, ids.checked_name("a bridge", platform.name))
    await records.open()
    async with aclosing(Progress(host.client, platform)) as progress:
        scene = Scene(host.client, platform, settings, settings.agent or host.agent, records, progress)
        inbox = Inbox(scene)
        await host.driver.consume([inbox.queue(), Outbox(scene).queue(), await Sorter(host.client, records).queue()])
        yield inbox
