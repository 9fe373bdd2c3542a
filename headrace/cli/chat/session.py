"""One turn after another: sending, following, cancelling, and what is said at the end of each."""

import asyncio
import os

from headrace.bridges.chat.wording import ENDINGS
from headrace.cli import in_place, output
from headrace.cli.chat.keyboard import CancelTurn
from headrace.cli.chat.lines import Line
from headrace.cli.chat.terminal import Leave, Terminal
from headrace.cli.following import Follower
from headrace.cli.settling import Settler
from headrace.cli.transcript import conclude
from headrace.cli.waiting import Waiter
from headrace.client.files import Change
from headrace.messages.entries import Reported, Submitted
from headrace.messages.wire import Command, Result
from headrace.store.runs import load

_REPLAYED_TURNS = 3
_UNDONE = "The user has undone changes that you made to files earlier in this conversation."


class Session:
    def __init__(self, line: Line, terminal: Terminal | None) -> None:
        """With no terminal, all is printed as `run` prints it."""
        self.line = line
        self.terminal = terminal
        self.status = 0
        """The exit status that the last turn to go wrong would have given `run`."""
        self._news: str | None = None
        """What the model hears with the next message."""
        self._follower = self._new_follower()
        self._shown_changes: set[Change] = set()

    async def begin_anew(self) -> None:
        await self.line.begin_anew()
        self._follower, self._shown_changes, self._news = self._new_follower(), set(), None

    async def take_up(self) -> None:
        """Show how a resumed run's last turns went, and see the one in progress to its end."""
        line = self.line
        run, entries = await load(line.client.deployment, line.run)
        if self.terminal:
            past = [entry.body for entry in entries if entry.seq <= int(line.cursor)]
            starts = [number for number, body in enumerate(past) if isinstance(body, Submitted)]
            if earlier := len(starts[:-_REPLAYED_TURNS]):
                output.note(f"{earlier:,} earlier turn{'s' * (earlier > 1)}: headrace show {run.id}{line.target.flags}")
            for body in past[starts[-_REPLAYED_TURNS:][0] :]:
                if not isinstance(body, Reported):
                    self.terminal.view.add(run.id, body)
                elif body.result.state != "waiting":
                    output.line()
        self._shown_changes = set(await self.changes() if line.workspace else ())
        if line.unfinished:
            await self._attend(line.unfinished)
        if self.terminal:
            output.line()

    async def say(self, text: str, command: Command | None = None) -> None:
        sending = self.line.send(text, command, self._news if text else None)
        task_id = await (self.terminal.busy(sending) if self.terminal else sending)
        self._news = None if text else self._news
        await self._attend(task_id)

    async def cancel(self, task_id: str | None = None) -> bool:
        client = self.line.client
        if cancelled := await client.cancel(self.line.run, task_id):
            await Settler(client.deployment).settle(self.line.run)
        return cancelled is not None

    async def undo(self, *, skip: bool, force: bool) -> None:
        line = self.line
        await line.aclose()  # The executor holds the folder, and a command may still be running there.
        try:
            in_place.undo(line.target, line.run, skip, force)
        finally:
            await line.start()
        if (left := set(await self.changes())) != self._shown_changes:
            self._shown_changes, self._news = left, _UNDONE

    async def changes(self) -> tuple[Change, ...]:
        """All that the run has changed."""
        line = self.line
        if line.workspace:
            return await in_place.changes(line.target.data_folder, line.run, os.fsencode(line.workspace), undone=False)
        return await line.client.diff(line.run)

    async def _attend(self, task_id: str) -> None:
        line, terminal = self.line, self.terminal
        async with Waiter(line.client, line.target).watching(line.run):
            result = await (
                terminal.busy(self._with_keys(terminal, task_id)) if terminal else self._follower.follow(task_id)
            )
        if result.reason in ENDINGS and not line.target.json:
            output.note(ENDINGS[result.reason])
        else:
            status = conclude(result, line.target, response_shown=self._follower.has_shown(result), brief=True)
            self.status = status or self.status
        if line.workspace and not line.target.json:
            await self._show_changes()
        if result.state == "waiting":
            raise Leave(self.status)

    async def _with_keys(self, terminal: Terminal, task_id: str) -> Result:
        async def follow() -> Result:
            while True:
                try:
                    return await self._follower.follow(task_id)
                except CancelTurn:
                    await self.cancel()

        async def obey() -> Result:
            await terminal.keyboard.cancelled.wait()
            await self.cancel(task_id)
            return await following

        following, obeying = asyncio.ensure_future(follow()), asyncio.ensure_future(obey())
        try:
            await asyncio.wait([following, obeying], return_when=asyncio.FIRST_COMPLETED)
            return (following if following.done() else obeying).result()
        finally:
            following.cancel()
            obeying.cancel()
            await asyncio.gather(following, obeying, return_exceptions=True)

    async def _show_changes(self) -> None:
        """Of the files that this turn has changed."""
        found = await self.changes()
        if fresh := [change for change in found if change not in self._shown_changes]:
            in_place.show_diff(self.line.target, self.line.run, fresh)
            output.note("/diff shows all that this conversation has changed, and /undo takes it back.")
        self._shown_changes = set(found)

    def _new_follower(self) -> Follower:
        line, terminal = self.line, self.terminal
        shown = (terminal.view, terminal.answer) if terminal else (None, None)
        return Follower(line.target, line.client, line.run, line.cursor, line.request.principal, *shown)
