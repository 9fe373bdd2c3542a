"""A chat bridge of your own, whose platform is a folder: python own_bridge.py FOLDER

A file `FOLDER/in/CHANNEL/NAME.txt` is a message from its owner. Write it under another name, and rename it when
it is whole. Replies appear in `FOLDER/out/CHANNEL/`. The engine adds all the rest: runs, commands, approvals,
splitting, retries, and `reply_to = "folder:CHANNEL"` for other programs' tasks.
"""

import asyncio
import getpass
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from headrace import Client
from headrace.bridges import chat
from headrace.bridges.hosting import Host, serve


class Folder(chat.Platform):
    name = "folder"
    limit = 10_000

    def __init__(self, out: Path) -> None:
        self.out = out

    async def send(self, message: chat.Outgoing) -> None:
        if not re.fullmatch(r"[\w-]+", message.place.channel):
            raise chat.PermanentError("A channel's name may have letters, digits, '-' and '_'.")
        # The key is the same at every try, so a repeat only writes the same file again.
        path = self.out / message.place.channel / f"{message.since:.3f}-{message.number:03}-{message.key}.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(message.text, encoding="utf-8")


async def poll(incoming: Path, inbox: chat.Inbox) -> None:
    while True:
        for path in sorted(incoming.glob("*/*.txt")):
            key = f"{path.name} {path.stat().st_mtime_ns}"
            text = path.read_text(encoding="utf-8-sig", errors="replace")
            await inbox.accept(chat.Event(key, chat.Place(path.parent.name), path.owner(), text))
            path.unlink()  # Only now that it is stored.
        await asyncio.sleep(0.2)


async def main(folder: Path) -> None:
    @asynccontextmanager
    async def start(host: Host) -> AsyncIterator[None]:
        settings = chat.Settings(allow=(getpass.getuser(),))
        async with chat.connect(host, Folder(folder / "out"), settings) as inbox, asyncio.TaskGroup() as tasks:
            polling = tasks.create_task(poll(folder / "in", inbox))
            yield
            polling.cancel()

    async with Client.connect() as client, serve(client, [start]) as host:
        print("ready", flush=True)
        await host.driver.watch()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
