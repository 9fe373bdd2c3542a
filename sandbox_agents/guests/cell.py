"""A cell that is a guest. One connection carries all its calls, so a call does not pay for an `exec`."""

import os
import subprocess
from contextlib import suppress
from itertools import count

import msgspec
import trio
from msgspec.structs import replace

from headrace.sandbox_agents.cell_base import CellBase, Show, socket_pair
from headrace.sandbox_agents.guests.starting import command_for
from headrace.sandbox_agents.layout import Layout
from headrace.sandbox_agents.output import with_notes
from headrace.sandbox_agents.wire import (
    FROM_GUEST,
    Action,
    Busy,
    Cancel,
    Done,
    Ended,
    Frames,
    Guest,
    Host,
    Message,
    Output,
    Refused,
    Request,
    Script,
    frame,
)

_START_SECS = 120
_ANSWER_SECS = 5
"""How long a guest gets to stop a call, and then to end."""
_EXIT_POLL_SECS = 0.01
_COMPLAINT_BYTES = 2000
_UNSEALED = "A hook that can veto cannot run in a virtual machine as root, who can change its programs."


class GuestCell(CellBase):
    weight = 8

    def __init__(self, layout: Layout, guest: Guest, nursery: trio.Nursery) -> None:
        super().__init__(layout, nursery)
        self._guest = guest
        spec = layout.spec
        if not guest.is_machine:
            spec = replace(spec, variables={"TMPDIR": "/tmp"} | spec.variables)
        elif spec.proxy:
            spec = replace(spec, proxy=replace(spec.proxy, by_vsock=True))
        self._inner = replace(spec, guest=None, confined=False, in_place=False, guarded=False)
        self._ids = count()
        self._calls: dict[int, trio.MemorySendChannel[Output | Ended]] = {}
        self._sending = trio.StrictFIFOLock()
        self._ready = trio.Event()
        self._ending = trio.CancelScope()
        self._complaint = b""
        command = command_for(layout, guest)
        self._link, theirs = socket_pair()
        self._errors, errors = socket_pair()
        with theirs, errors:
            self._client = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=errors.fileno(), env=guest.variables
            )

    async def opened(self) -> Refused | None:
        self._nursery.start_soon(self._attend)
        with trio.move_on_after(_START_SECS):
            await self._ready.wait()
        if self._ready.is_set() and not self.closed:
            return None
        await self.close(f"it was not ready after {_START_SECS} s")
        return Refused(self._complaint.decode(errors="replace").strip().rstrip(".") or str(self.closed))

    def start_closing(self, why: str) -> None:
        if not self.closed:
            self.closed = why
            self._ending.relative_deadline = _ANSWER_SECS
            self._hang_up(self._link)

    def look(self) -> None:
        self._look_at_guards()

    async def perform(self, action: Action, timeout_secs: float, stop: trio.CancelScope, show: Show) -> Done | Refused:
        if isinstance(action, Script) and action.sealed and self._guest.is_machine and not os.geteuid():
            return Refused(_UNSEALED)
        number, answer = next(self._ids), None
        self._calls[number], messages = trio.open_memory_channel[Output | Ended](float("inf"))
        self.calls += 1

        async def listen() -> Done | Refused | None:
            async for message in messages:
                if isinstance(message, Ended):
                    return message.answer
                await show(message.text)
            return None

        try:
            if not self.closed:
                await self._send(Request(number, "", self._inner, action, timeout_secs))
                with stop:
                    stop.relative_deadline = timeout_secs + _ANSWER_SECS
                    answer = await listen()
            if stop.cancelled_caught:
                await self._send(Cancel(number))
                with trio.move_on_after(_ANSWER_SECS):
                    answer = await listen()
        finally:
            del self._calls[number]
            self.calls -= 1
            self.used_at = trio.current_time()
        if answer is None:
            await self.close("it did not answer")
            answer = Done(with_notes("", [self._ended()]), is_error=True)
        if isinstance(answer, Refused):
            return answer
        return replace(answer, text=with_notes(answer.text, self._guard_notes(action, answer.text)))

    async def _send(self, message: Message) -> None:
        with trio.CancelScope(shield=True), suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async with self._sending:
                await self._link.send_all(frame(message))

    async def _attend(self) -> None:
        try:
            with self._ending:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._keep_complaint)
                    await self._read()
                    self.start_closing("its container or machine ended, perhaps for lack of memory")
        finally:
            self._client.kill()
            self._link.socket.close()
            self._errors.socket.close()
            while self._client.poll() is None:
                await trio.sleep(_EXIT_POLL_SECS)
            self._swept += self.layout.guards.sweep()
            for call in self._calls.values():
                call.close()
            self._ready.set()
            self.gone.set()

    async def _read(self) -> None:
        frames = Frames(FROM_GUEST)
        with suppress(trio.BrokenResourceError, msgspec.DecodeError):
            async for data in self._link:
                for message in frames.feed(data):
                    match message:
                        case Host():
                            self._ready.set()
                        case Busy():
                            self._has_jobs = message.busy
                        case Output() | Ended():
                            if call := self._calls.get(message.id):
                                call.send_nowait(message)

    async def _keep_complaint(self) -> None:
        with suppress(trio.BrokenResourceError):
            async for data in self._errors:
                self._complaint = (self._complaint + data)[-_COMPLAINT_BYTES:]
