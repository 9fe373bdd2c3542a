"""What `run` does while its actors work: show the steps, put requests to the person, and find the end."""

import sys
from contextlib import aclosing

from headrace import subjects
from headrace.cli import output, people
from headrace.cli.settling import Settler
from headrace.cli.target import Target
from headrace.cli.transcript import Transcript
from headrace.client import Client, Event
from headrace.client.results import has_expired
from headrace.client.stalls import Lookout
from headrace.messages.entries import Replied, Reported, Submitted
from headrace.messages.live import Delta
from headrace.messages.wire import Result
from headrace.run.state import Run


class Follower:
    """At a terminal the answer streams. Into a pipe goes the answer alone, and the steps go to stderr."""

    def __init__(
        self,
        target: Target,
        client: Client,
        run_id: str,
        cursor: str,
        person: str,
        transcript: Transcript | None = None,
        read: people.ReadLine | None = None,
    ) -> None:
        self._target = target
        self._client = client
        self._run = Run(run_id)
        self._cursor = cursor
        self._person = person
        self._terminal = output.stdout.isatty()
        self._read = read
        self._transcript = transcript or Transcript(output.stdout if self._terminal else sys.stderr)

    async def follow(self, task_id: str) -> Result:
        """Until the run is at rest, since nothing else would serve a task that was sent to it meanwhile."""
        while True:
            await self._until_rest()
            turn = self._run.turn
            if not (turn and turn.waiting):
                return await self._client.wait(task_id)
            request = turn.waiting.requests[0]
            if not people.can_ask(self._target):
                return turn.waiting
            if not await people.ask(self._client, self._run.id, request, self._person, self._read):
                return turn.waiting

    async def caught_up(self) -> Run:
        return await Lookout(self._client.deployment).catch_up(self._run)

    def has_shown(self, result: Result) -> bool:
        return self._terminal and self._transcript.last_reply == (result.run_id, result.response)

    async def _until_rest(self) -> None:
        follow = not await self._rests()
        try:
            async with aclosing(self._client.activity(self._run.id, cursor=self._cursor, follow=follow)) as events:
                async for event in events:
                    self._cursor = event.cursor
                    self._show(event)
                    # In this order, or a later turn could end between the two looks, and never be shown.
                    if follow and isinstance(event.body, Reported) and await self._rests() and await self._is_last():
                        return
        finally:
            self._transcript.end_line()

    async def _rests(self) -> bool:
        """Whether the run has ended or waits for a person."""
        deployment = self._client.deployment
        run = await self.caught_up()
        if not run.at_rest or (run.turn and run.turn.waiting and has_expired(run.turn.waiting)):
            return False
        if run.owed:
            await Settler(deployment).settle(run.id)
        return True

    async def _is_last(self) -> bool:
        """Whether no result follows. The run's fate shares their lanes, and `[retention]` writes it after a result."""
        later = self._client.deployment.journal.read(self._run.id, int(self._cursor), subjects.result_lane("*"))
        return not [entry async for entry in later if isinstance(entry.body, Reported)]

    def _show(self, event: Event) -> None:
        match event.body:
            case _ if self._target.json:
                pass
            case Submitted() | Reported():
                pass
            case Delta() | Replied(tool_calls=()) if not self._terminal:
                pass
            case body:
                self._transcript.add(event.run_id, body)
