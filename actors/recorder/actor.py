"""The recorder on the bus, and a recorder for one query where there is none."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path

import nats.errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from headrace.actors.recorder.file import RecordsFile
from headrace.actors.recorder.recorder import Recorder
from headrace.actors.site import Site
from headrace.bus.embedded.home import default_data
from headrace.client.sql import NoRecorderError, ask
from headrace.errors import HeadraceError, SetupError
from headrace.messages.base import encode
from headrace.messages.sql import HEARTBEAT_SECS, PART_HEADER, Query, Refusal, Rows, read_answer, read_query
from headrace.store.deployment import Deployment

log = logging.getLogger("headrace")

MAX_WAITING_QUERIES = 64

_PART_BYTES = 512 << 10
_STANDBY_SECS = 0.2
_OWNER_SECS = 120


@asynccontextmanager
async def start(site: Site) -> AsyncIterator[None]:
    """While another process has the file, this one stands by."""
    deployment = site.deployment
    file = RecordsFile(site.options.data or default_data(), deployment.names.root)
    desk = _Desk(deployment, Recorder(deployment, file))

    async def take_over() -> bool:
        if owned := file.try_own():
            await desk.open()
        return owned

    async def work(owned: bool) -> None:
        while not owned:
            await asyncio.sleep(_STANDBY_SECS)
            try:
                owned = await take_over()
                site.troubles.pop("recorder", None)
            except HeadraceError as error:
                if "recorder" not in site.troubles:
                    log.warning("The recorder on standby cannot take over. %s", error)
                site.troubles["recorder"] = "It is on standby, and cannot take over. Its log says why."
        await desk.recorder.keep_up(site.troubles)

    try:
        owned = await take_over()
        async with aclosing(desk):
            desk.spawn(work(owned))
            yield
    finally:
        await file.close()


async def ask_or_record(deployment: Deployment, data: Path, query: Query) -> Rows:
    """Ask a recorder. If none is up, catch up the file in `data` and ask that."""
    file = RecordsFile(data, deployment.names.root)
    try:
        for _ in range(round(_OWNER_SECS / _STANDBY_SECS)):
            with suppress(NoRecorderError):
                return await ask(deployment, query)
            if file.try_own():
                return read_answer(await Recorder(deployment, file).answer(query))
            await asyncio.sleep(_STANDBY_SECS)
    finally:
        await file.close()
    raise SetupError(
        f"Another process has had {file.path} for {_OWNER_SECS} s, and answers no queries on this server. "
        "Wait for it, or name another folder with --data."
    )


class _Desk:
    def __init__(self, deployment: Deployment, recorder: Recorder) -> None:
        self.recorder = recorder
        self._bus = deployment.bus
        self._subject = deployment.names.sql
        self._subscription: Subscription | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        self._subscription = await self._bus.connection.subscribe(self._subject, "recorder", self._on_query)

    def spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def aclose(self) -> None:
        if self._subscription:
            await self._bus.unsubscribe(self._subscription)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _on_query(self, message: Msg) -> None:
        if not message.reply:
            return
        if len(self._tasks) > MAX_WAITING_QUERIES:
            busy = Refusal(f"The recorder has {MAX_WAITING_QUERIES} queries waiting. Ask again later.", bad_query=False)
            await self._send(message.reply, encode(busy))
        else:
            self.spawn(self._reply(message))

    async def _reply(self, message: Msg) -> None:
        beating = asyncio.create_task(self._beat(message.reply))
        try:
            answer = await self.recorder.answer(read_query(message.data))
        except HeadraceError as error:
            answer = encode(Refusal.of(error))
        except Exception as error:
            log.exception("The recorder failed on a query.")
            answer = encode(Refusal(f"The recorder failed: {error!r}. Its log has more.", bad_query=False))
        finally:
            beating.cancel()
        await self._send(message.reply, answer)

    async def _beat(self, inbox: str) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECS)
            await self._bus.send(inbox)

    async def _send(self, inbox: str, answer: bytes) -> None:
        """A part at a time, so that runs on the same connection never queue behind a whole answer."""
        connection, starts = self._bus.connection, range(0, len(answer), _PART_BYTES)
        with suppress(nats.errors.Error):  # The asker notices, and asks again.
            for number, start in enumerate(starts, 1):
                headers = {PART_HEADER: f"{number}/{len(starts)}"}
                await connection.publish(inbox, answer[start : start + _PART_BYTES], headers=headers)
                if number < len(starts):
                    await connection.flush()
