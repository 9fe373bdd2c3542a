"""A process's answers to the roll call, and its ear for the request to drain."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from secrets import token_hex

import msgspec
from msgspec.structs import replace
from nats.aio.msg import Msg

from headrace.errors import UsageError
from headrace.messages.base import encode
from headrace.messages.presence import MAX_NAME_CHARS, ActorState, Drain, Presence
from headrace.store.deployment import Deployment


class Announcer:
    def __init__(
        self, deployment: Deployment, name: str | None, pools: Mapping[str, str], draining: asyncio.Event
    ) -> None:
        """`pools` has the pool of each kind in the process."""
        self.id = token_hex(8)
        self.name = socket.gethostname()[:MAX_NAME_CHARS] if name is None else _checked(name)
        self.asked_to_drain = asyncio.Event()
        self.details: dict[str, Callable[[Presence], Presence]] = {}
        """For a kind that has more to say of itself."""
        self.troubles: Mapping[str, str] = {}
        """By kind, for those that say nothing else."""
        self._deployment = deployment
        self._pools = pools
        self._draining = draining
        self._since = time.time()

    def describe(self, kind: str) -> Presence:
        state: ActorState = "draining" if self._draining.is_set() else "up"
        plain = Presence(self.id, self.name, kind, self._pools[kind], state, os.getpid(), self._since)
        return self.details[kind](plain) if kind in self.details else replace(plain, trouble=self.troubles.get(kind))

    async def announce(self, presence: Presence) -> None:
        await self._deployment.bus.send(self._deployment.names.presence(presence.kind, presence.pool), encode(presence))

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        bus, names = self._deployment.bus, self._deployment.names
        ears = {names.drain(kind, pool): self._on_drain for kind, pool in self._pools.items()}
        async with AsyncExitStack() as stack:
            for subject, hear in (ears | {names.roll_call: self._on_roll_call} if ears else {}).items():
                stack.push_async_callback(bus.unsubscribe, await bus.connection.subscribe(subject, cb=hear))
            yield

    async def _on_roll_call(self, message: Msg) -> None:
        for kind in self._pools:
            await self.announce(self.describe(kind))

    async def _on_drain(self, message: Msg) -> None:
        with suppress(msgspec.DecodeError):
            if msgspec.json.decode(message.data, type=Drain).id == self.id:
                self.asked_to_drain.set()


def _checked(name: str) -> str:
    if not (0 < len(name) <= MAX_NAME_CHARS and name.isprintable() and name == name.strip()):
        raise UsageError(
            f"{name[: MAX_NAME_CHARS + 1]!r} cannot name an actor: use 1 to {MAX_NAME_CHARS} printable characters, "
            "with no space at either end."
        )
    return name
