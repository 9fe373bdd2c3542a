"""Waiting for a task without leaving the person in the dark: what holds it up is said, once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec import structs

from headrace.cli import output
from headrace.cli.target import Target
from headrace.client import Client, Stall, Ticket
from headrace.client.results import has_expired
from headrace.client.stalls import Lookout
from headrace.errors import SetupError
from headrace.messages.wire import Result, Usage
from headrace.run.state import Run

_LOOK_SECS = 1.5


def stall_note(stall: Stall, target: Target) -> str:
    return f"{stall.problem} To go on: {stall.command}{target.flags}"


def held_up(run: Run, task_id: str) -> Result | None:
    """For a task behind a turn that waits for a person: that turn's requests, as its own result."""
    turn = run.turn
    if turn and turn.waiting and not has_expired(turn.waiting):
        for task in (*turn.steering, *run.queue):
            if task.task_id == task_id:
                own = {"task_id": task_id, "metadata": task.metadata, "reply_to": task.reply_to, "usage": Usage()}
                return structs.replace(turn.waiting, **own)
    return None


class Waiter:
    def __init__(self, client: Client, target: Target) -> None:
        self._client = client
        self._target = target
        self._lookout = Lookout(client.deployment)
        self._said: set[str] = set()

    async def wait(self, ticket: Ticket) -> Result:
        """The task's result, or the `waiting` one of the turn before it."""
        racers = [asyncio.ensure_future(self._client.wait(ticket)), asyncio.ensure_future(self._watch_task(ticket))]
        try:
            await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
            return next(racer for racer in racers if racer.done()).result()
        finally:
            for racer in racers:
                racer.cancel()
            await asyncio.gather(*racers, return_exceptions=True)

    @asynccontextmanager
    async def watching(self, run_id: str | None) -> AsyncIterator[None]:
        watcher = asyncio.ensure_future(self._watch(run_id, None) if run_id else asyncio.sleep(0))
        try:
            yield
        finally:
            watcher.cancel()
            await asyncio.gather(watcher, return_exceptions=True)

    async def _watch_task(self, ticket: Ticket) -> Result:
        await asyncio.sleep(_LOOK_SECS)
        return await self._watch(await self._client.run_id(ticket), ticket.task_id)

    async def _watch(self, run_id: str, task_id: str | None) -> Result:
        run, children = Run(run_id), dict[str, Run]()
        before: tuple[Stall, ...] = ()
        while True:
            await self._lookout.catch_up(run)
            if task_id and (waiting := held_up(run, task_id)):
                return waiting
            stalls = await self._lookout.stalls(run, children)
            # Only what two looks found, so that an actor that is just starting causes no alarm.
            for stall in (stall for stall in stalls if stall in before):
                if task_id and stall.missing == "run":
                    raise SetupError(f"The task is stored. {stall_note(stall, self._target)}")
                if stall.problem not in self._said:
                    self._said.add(stall.problem)
                    output.note(f"Run {run_id} is held up. {stall_note(stall, self._target)}")
            before = stalls
            await asyncio.sleep(_LOOK_SECS)
