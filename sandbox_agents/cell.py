"""A cell: one run's sandbox, as the trio process holds it.

trio process - warden - keeper - call - bash
                               - background jobs
"""

import os
import socket
import sys
from contextlib import nullcontext, suppress
from itertools import islice

import trio

from headrace.sandbox_agents import processes, warden
from headrace.sandbox_agents.cell_base import CellBase, Show, socket_pair
from headrace.sandbox_agents.gate import Gate
from headrace.sandbox_agents.layout import Layout
from headrace.sandbox_agents.output import Capture, masked, with_notes
from headrace.sandbox_agents.wire import CHUNK_BYTES, FROM_CELL, Action, Command, Done, Frames, Refused, frame

_STOP_SECS = 0.5
"""How long a call gets to kill its own processes, before the whole cell is closed."""
_DRAIN_SECS = 0.05
_DISCARD_PAUSE_SECS = 0.01


class Cell(CellBase):
    def __init__(self, layout: Layout, nursery: trio.Nursery) -> None:
        super().__init__(layout, nursery)
        self._had_processes = False
        self._sending = trio.Lock()
        self._control, control = socket_pair()
        self._lifeline, lifeline = socket_pair()
        self._gate = Gate(layout.spec.proxy) if layout.spec.proxy else None
        gate = self._gate.theirs if self._gate else None
        with control, lifeline, gate or nullcontext():
            self._warden = processes.fork(lambda: warden.main(layout, control, lifeline, gate))

    async def opened(self) -> Refused | None:
        answer = await _receive(self._control) or Refused("it ended at once")
        self._nursery.start_soon(self._outlive_warden)
        if isinstance(answer, Done):
            return None
        await self.close(answer.error)
        return answer

    def start_closing(self, why: str) -> None:
        self.closed = self.closed or why
        self._hang_up(self._lifeline)

    async def perform(self, action: Action, timeout_secs: float, stop: trio.CancelScope, show: Show) -> Done:
        self.calls += 1
        self._has_jobs = self._had_processes = True
        capture = Capture(self.layout.spec.limits.output_bytes, self.layout.spec.secrets)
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

        await show(capture.finish())
        text = capture.text() + masked(done.text, self.layout.spec.secrets)
        notes = self._gate.refusals() if self._gate and isinstance(action, Command) else []
        if stopped:
            notes.append(f"Stopped after {timeout_secs:g} s, with all that it started.")
        if self.closed and done.exit_code is None and done.is_error:
            notes.append(self._ended())
        notes += self._guard_notes(action, text)
        if isinstance(action, Command) and done.exit_code is not None and (done.exit_code or not text):
            notes.append(f"Exit status {done.exit_code}.")
        return Done(with_notes(text, notes), done.is_error, done.exit_code)

    def look(self) -> None:
        self._look_at_guards()
        if not self.busy:
            return
        limits = self.layout.spec.limits
        pids = list(islice(processes.descendants(self._warden), 1, limits.processes + 2))
        # Two looks in a row must find it empty: one can miss a process that is changing parents.
        self._has_jobs = bool(pids or self.calls or self._had_processes)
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
        line, theirs = socket_pair()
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
            async with trio.open_nursery() as nursery:
                if self._gate:
                    nursery.start_soon(self._gate.serve)
                with suppress(trio.BrokenResourceError):
                    await self._lifeline.receive_some()
                nursery.cancel_scope.cancel()
            self.closed = self.closed or "its first process was killed"
            while not os.waitpid(self._warden, os.WNOHANG)[0]:
                await trio.sleep(0.001)
        finally:
            self._control.socket.close()
            self._lifeline.socket.close()
            self.gone.set()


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
