"""One request, from its wait within the model's limits to a whole reply."""

import asyncio
from contextlib import nullcontext
from time import monotonic
from typing import Protocol

from headrace.actors.model import retries, via_litellm
from headrace.actors.model.direct import Direct
from headrace.actors.model.errors import AttemptError
from headrace.actors.model.limits import Limits
from headrace.actors.model.reply import Accumulator
from headrace.actors.model.request import Request
from headrace.actors.model.retries import Retries
from headrace.actors.model.target import Target
from headrace.actors.model.throttle import Throttle, Throttles
from headrace.messages.entries import Replied
from headrace.messages.history import Setback


class Watcher(Protocol):
    def write(self, text: str) -> None: ...
    def restart(self) -> None: ...


class Sender:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._direct = Direct()
        self._throttles = Throttles()

    async def aclose(self) -> None:
        await self._direct.close()

    async def send(
        self, call: str, target: Target, request: Request, live: Watcher, setbacks: list[Setback], *, has_fallback: bool
    ) -> Replied:
        slots = target.endpoint.max_concurrent
        with self._throttles.of(target) as throttle:
            tries = Retries(target, throttle, monotonic(), has_fallback, setbacks)
            while True:
                async with self._limits.slot(target, slots) if slots else nullcontext():
                    await self._enter(target, throttle, tries)
                    try:
                        replied = await self._attempt(call, target, request, live)
                        throttle.replied()
                        return replied
                    except AttemptError as failure:
                        secs = tries.wait_secs(failure)
                    finally:
                        throttle.leave()
                await asyncio.sleep(secs)

    async def _enter(self, target: Target, throttle: Throttle, tries: Retries) -> None:
        if not (per_minute := target.endpoint.requests_per_minute):
            return await tries.enter()
        entered = False

        async def enter() -> None:
            nonlocal entered
            await tries.enter()
            entered = True

        try:
            # In this order, since calls that a throttle held back would otherwise leave it all at once.
            await self._limits.pace(target, per_minute, enter)
        except BaseException:
            if entered:
                throttle.leave()
            raise

    async def _attempt(self, call: str, target: Target, request: Request, live: Watcher) -> Replied:
        live.restart()
        reply = Accumulator(target, live.write)
        try:
            async with asyncio.timeout(retries.MAX_ATTEMPT_SECS):
                await (self._direct.stream if target.direct else via_litellm.stream)(target, request, reply)
        except TimeoutError:
            raise AttemptError(f"the reply took more than {retries.MAX_ATTEMPT_SECS} s") from None
        return reply.whole(call)
