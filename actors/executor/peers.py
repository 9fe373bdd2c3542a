"""An executor's talk with the others of its pool: its beat, and orders passed to and from them."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import msgspec
from nats.aio.msg import Msg

from headrace import ids, subjects
from headrace.actors.executor.roster import Roster
from headrace.actors.site import Site
from headrace.bus.queues import Delivery
from headrace.messages.base import encode
from headrace.messages.presence import Offer, Presence, Verdict

log = logging.getLogger("headrace")

_BEATS_IN_A_LEASE = 4
_LOOKS_IN_A_BEAT = 5

_presences = msgspec.json.Decoder(Presence)
_talk = msgspec.json.Decoder(Offer | Verdict)


class Peers:
    def __init__(self, site: Site, home: str, accepts: Callable[[str], bool]) -> None:
        """`accepts` says whether this executor takes an order for a run."""
        self.roster = Roster(site.announcer.id)
        self.beat_secs = site.options.lease_secs / _BEATS_IN_A_LEASE
        self._site = site
        self._bus = site.deployment.bus
        self._names = site.deployment.names
        self._pool = site.options.pools.executor
        self._home = home
        self._accepts = accepts
        self._verdicts: dict[str, asyncio.Future[bool]] = {}

    @asynccontextmanager
    async def joined(self, on_cut_off: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
        announcer = self._site.announcer
        ears = {
            self._names.presence("executor", self._pool): self._on_presence,
            self._names.peer(self._pool, announcer.id): self._on_talk,
        }
        async with AsyncExitStack() as stack:
            for subject, hear in ears.items():
                stack.push_async_callback(self._bus.unsubscribe, await self._bus.connection.subscribe(subject, cb=hear))
            farewell = msgspec.structs.replace(announcer.describe("executor"), state="gone")
            stack.push_async_callback(announcer.announce, farewell)
            # Two tasks, since sending can block on a dead connection, and that is when the count matters.
            stack.callback(asyncio.create_task(self._beat()).cancel)
            stack.callback(asyncio.create_task(self._count(on_cut_off)).cancel)
            yield

    async def offer(self, home: str, delivery: Delivery, run: str) -> bool:
        """Whether the executor on that data folder took the order. False once it refuses or is gone."""
        stored, ack = delivery.stored, delivery.ack_subject
        offer = encode(Offer(self._site.announcer.id, run, stored.subject, ack, msgspec.Raw(stored.data)))
        verdict = self._verdicts[ack] = asyncio.get_running_loop().create_future()
        looks_to_next = 0
        try:
            while not (verdict.done() or self.roster.is_gone(home)):
                if looks_to_next <= 0 and (peer := self.roster.at(home)):
                    await self._bus.send(self._names.peer(self._pool, peer.id), offer)
                    looks_to_next = _LOOKS_IN_A_BEAT
                await asyncio.wait([verdict], timeout=self.beat_secs / _LOOKS_IN_A_BEAT)
                looks_to_next -= 1
            return verdict.done() and verdict.result()
        finally:
            self._verdicts.pop(ack, None)

    async def _beat(self) -> None:
        announcer = self._site.announcer
        while not self._bus.connection.is_closed:
            await announcer.announce(announcer.describe("executor"))
            await asyncio.sleep(self.beat_secs)

    async def _count(self, on_cut_off: Callable[[], Awaitable[None]]) -> None:
        roster, reconnects, parted, cut_off = self.roster, self._bus.reconnects, False, False
        await asyncio.sleep(self.beat_secs / 2)  # Between two beats, when the echo has come.
        while True:
            if reconnects != self._bus.reconnects:
                reconnects = self._bus.reconnects
                roster.start_over()
            roster.beat()
            # A server that restarts closes its connections at once. A partition does not, and a peer then takes over.
            if roster.deaf_beats == _BEATS_IN_A_LEASE // 2:
                parted = self._bus.connection.is_connected and bool(roster.peers)
            patience_secs = self._site.options.cut_off_secs / (2 if parted else 1)
            if not cut_off and roster.deaf_beats * self.beat_secs >= patience_secs:
                log.warning("The executor is cut off from the server, so it stops its commands and background jobs.")
                cut_off = True
                await on_cut_off()
            cut_off &= roster.deaf_beats > 0
            await asyncio.sleep(self.beat_secs)

    async def _on_presence(self, message: Msg) -> None:
        with suppress(msgspec.DecodeError):
            presence = _presences.decode(message.data)
            is_twin = presence.home == self._home and presence.id != self._site.announcer.id and presence.state == "up"
            if is_twin and not self.roster.at(self._home):
                log.error(
                    "The executor %s has a copy of this one's data folder, so the two will take each other's calls "
                    "for lost. Stop one, and start it with an empty --data.",
                    presence.name,
                )
            self.roster.hear(presence)

    async def _on_talk(self, message: Msg) -> None:
        with suppress(msgspec.DecodeError):
            match _talk.decode(message.data):
                case Offer() as offer:
                    taken = self._accepts(offer.run) and await self._adopt(offer)
                    await self._bus.send(self._names.peer(self._pool, offer.sender), encode(Verdict(offer.ack, taken)))
                case Verdict(ack, taken):
                    if (verdict := self._verdicts.get(ack)) and not verdict.done():
                        verdict.set_result(taken)

    async def _adopt(self, offer: Offer) -> bool:
        """Only from this pool's own consumers: the process may host other actors, which no peer may feed."""
        names, tokens = self._names, offer.subject.split(".")
        if len(tokens) != 8 or not ids.is_run_id(run := tokens[3]) or tokens[7] not in subjects.EXECUTOR_TARGETS:
            return False
        stream, consumer = names.run_stream(names.shard(run)), subjects.call_consumer("executor", self._pool, tokens[7])
        place = rf"{re.escape(f'{stream}.{consumer}')}(\.\d{{1,20}}){{5}}"
        if offer.subject != names.entry(run, subjects.order_lane("executor", self._pool, tokens[7])) or not (
            re.fullmatch(rf"\$JS\.ACK\.({place}|[\w-]+\.[\w-]+\.{place}(\.\w+)?)", offer.ack, re.ASCII)
        ):
            return False
        message = Msg(self._bus.connection, offer.subject, offer.ack, bytes(offer.order))
        await self._site.driver.adopt(stream, consumer, message)
        return True
