"""A cell: one run's sandbox, as the trio process holds it.

trio process - warden - keeper - call - bash
                               - background jobs
"""

import os
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import islice

import trio

from headrace.sandbox_agents import processes, warden
from headrace.sandbox_agents.layout import Layout
from headrace.sandbox_agents.output import Capture, with_notes
from headrace.sandbox_agents.wire import CHUNK_BYTES, FROM_CELL, Action, Command, Done, Frames, Refused, frame

_STOP_SECS = 0.5
"""How long a call gets to kill its own processes, before the whole cell is closed."""
_DRAIN_SECS = 0.05
_DISCARD_PAUSE_SECS = 0.01
_GUARDED = "Git's hooks and configuration, and the agent's own files, cannot be changed."
_GIT_CONFIG_REFUSED = "could not write config file"
"""The reason that Git gives after this is "Device or resource busy", which invites another try."""

Show = Callable[[str], Awaitable[None]]


class Cell:
    def __init__(self, layout: Layout, nursery: trio.Nursery) -> None:
        self.layout = layout
        self.calls = 0
        self.used_at = trio.current_time()
        self.busy = False
        """Whether it may have processes besides its own two."""
        self.closed: str | None = None
        """Why it was closed."""
        self.gone = trio.Event()
        self._nursery = nursery
        self._had_processes = False
        self._swept: list[str] = []
        self._sending = trio.Lock()
        self._control, control = _pair()
        self._lifeline, lifeline = _pair()
        with control, lifeline:
            self._warden = processes.fork(lambda: warden.main(layout, control, lifeline))

    async def opened(self) -> Refused | None:
        answer = await _receive(self._control) or Refused("it ended at once")
        self._nursery.start_soon(self._outlive_warden)
        if isinstance(answer, Done):
            return None
        await self.close(answer.error)
        return answer

    async def close(self, why: str) -> None:
        self.start_closing(why)
        await self.gone.wait()

    def start_closing(self, why: str) -> None:
        self.closed = self.closed or why
        with suppress(OSError):
            self._lifeline.socket.shutdown(socket.SHUT_WR)

    async def perform(self, action: Action, timeout_secs: float, stop: trio.CancelScope, show: Show) -> Done:
        """Cancelling `stop` ends the call as its timeout does."""
        self.calls += 1
        self.busy = self._had_processes = True
        capture = Capture(self.layout.spec.limits.output_bytes)
        read_end, write_end = os.pipe()
        output = trio.lowlevel.FdStream(read_end)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_collect, output, capture, show)
                stop.relative_deadline = timeout_secs
                done, stopped = await self._ask(action, write_end, stop)
                nursery.cancel_scope.relative_deadline = _DRAIN_SECS
            # However slow this process was, what the shell wrote before it ended is in the pipe by now.
            with suppress(BlockingIOError):
                await show(capture.add(os.read(read_end, 16 * CHUNK_BYTES)))
        finally:
            self._nursery.start_soon(_discard, output)
            self.calls -= 1
            self.used_at = trio.current_time()

        text, notes = capture.text() + done.text, []
        if stopped:
            notes.append(f"Stopped after {timeout_secs:g} s, with all that it started.")
        if self.closed and done.exit_code is None and done.is_error:
            notes.append(f"Every process in the sandbox was ended, because {self.closed}.")
        swept, self._swept = self._swept + self.layout.guards.sweep(), []
        notes += [f"{path} was moved aside. {_GUARDED}" for path in set(swept)]
        if self.layout.guards.frozen and isinstance(action, Command) and _GIT_CONFIG_REFUSED in text:
            notes.append(f"{_GUARDED} For one command, use `git -c NAME=VALUE`.")
        if isinstance(action, Command) and done.exit_code is not None and (done.exit_code or not text):
            notes.append(f"Exit status {done.exit_code}.")
        return Done(with_notes(text, notes), done.is_error, done.exit_code)

    def look(self) -> None:
        """Close the cell if it is over a limit, or if a guard has fallen off."""
        limits, guards = self.layout.spec.limits, self.layout.guards
        if path := guards.replaced():
            self.start_closing(f"{path} was moved or replaced, and had to be guarded anew")
        if not self.busy:
            return
        self._swept = list({*self._swept, *guards.sweep()})
        pids = list(islice(processes.descendants(self._warden), 1, limits.processes + 2))
        # Two looks in a row must find it empty: one can miss a process that is changing parents.
        self.busy = bool(pids or self.calls or self._had_processes)
        self._had_processes = bool(pids or self.calls)
        usage = [processes.numbers(pid, "status", "RssAnon", "RssShmem", "Threads") or [0] for pid in pids]
        if sum(threads for *_, threads in usage) > limits.processes:
            self.start_closing(f"there were more than {limits.processes} processes and threads")
        elif sum(sum(kib) for *kib, _ in usage) > limits.memory_mib << 10:
            # That counts a page once for each process that shares it. The exact sum is slower to get.
            shares = (processes.numbers(pid, "smaps_rollup", "Pss_Anon", "Pss_Shmem") for pid in pids)
            if sum(sum(share or kib) for share, (*kib, _) in zip(shares, usage, strict=True)) > limits.memory_mib << 10:
                self.start_closing(f"they used more than {limits.memory_mib} MiB of memory")

    async def _ask(self, action: Action, output: int, stop: trio.CancelScope) -> tuple[Done, bool]:
        """The answer, and whether the call had to be stopped."""
        line, theirs = _pair()
        answer = None
        async with line:
            with stop, suppress(OSError, trio.BrokenResourceError, trio.ClosedResourceError):
                try:
                    fds = b"".join(fd.to_bytes(4, sys.byteorder) for fd in (theirs.fileno(), output))
                    async with self._sending:
                        await self._control.socket.sendmsg([b"!"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, fds)])
                finally:
                    theirs.close()
                    os.close(output)
                await line.send_all(frame(action))
                answer = await _receive(line)
            if stop.cancelled_caught:
                with trio.move_on_after(_STOP_SECS), suppress(trio.BrokenResourceError):
                    await line.send_eof()
                    answer = await _receive(line)
        if not isinstance(answer, Done):
            await self.close("the process that watched this call was killed or did not answer")
            answer = Done(is_error=True)
        return answer, stop.cancelled_caught and answer.is_error and answer.exit_code is None

    async def _outlive_warden(self) -> None:
        try:
            with suppress(trio.BrokenResourceError):
                await self._lifeline.receive_some()
            self.closed = self.closed or "its first process was killed"
            while not os.waitpid(self._warden, os.WNOHANG)[0]:
                await trio.sleep(0.001)
        finally:
            self._control.socket.close()
            self._lifeline.socket.close()
            self.gone.set()


def _pair() -> tuple[trio.SocketStream, socket.socket]:
    ours, theirs = socket.socketpair()
    return trio.SocketStream(trio.socket.from_stdlib_socket(ours)), theirs


async def _receive(stream: trio.SocketStream) -> Done | Refused | None:
    frames = Frames(FROM_CELL)
    with suppress(trio.BrokenResourceError):
        async for data in stream:
            for answer in frames.feed(data):
                return answer
    return None


async def _collect(output: trio.lowlevel.FdStream, capture: Capture, show: Show) -> None:
    async for data in output:
        await show(capture.add(data))


async def _discard(output: trio.lowlevel.FdStream) -> None:
    """A background job would die of SIGPIPE if nobody read what it writes."""
    async with output:
        async for _ in output:
            await trio.sleep(_DISCARD_PAUSE_SECS)
