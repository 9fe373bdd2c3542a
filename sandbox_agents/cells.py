"""The cells of all runs: opened on demand, watched while they have processes, and closed when idle."""

import os
import subprocess
from tempfile import TemporaryDirectory
from weakref import WeakValueDictionary

import trio
from msgspec.structs import replace

from headrace.sandbox_agents.cell import Cell
from headrace.sandbox_agents.cell_base import CellBase
from headrace.sandbox_agents.guests.cell import GuestCell
from headrace.sandbox_agents.layout import lay_out, refusal
from headrace.sandbox_agents.linux import kernel, landlock
from headrace.sandbox_agents.toolchains import Toolchains
from headrace.sandbox_agents.wire import Host, Limits, Refused, Spec

MAX_EMPTY_CELLS = 64
"""A cell with no process in it only saves its run the set-up, and costs two small processes."""
_EMPTY_SECS = 60
_LOOK_SECS = 0.1
_PROBE_LIMITS = Limits(idle_secs=1, output_bytes=256, processes=8, memory_mib=64, file_mib=1)


class Cells:
    def __init__(self, nursery: trio.Nursery, toolchains: Toolchains) -> None:
        self._nursery = nursery
        self._toolchains = toolchains
        self._host = Host()
        self._cells: dict[str, CellBase] = {}
        self._opening: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()

    @property
    def busy(self) -> bool:
        return any(cell.busy and not cell.closed for cell in self._cells.values())

    async def probe(self) -> Host:
        """Open a real cell with namespaces, and failing that without. What works then holds for every run."""
        self._host = Host(no_sandbox=kernel.unsupported())
        if self._host.no_sandbox:
            return self._host
        with TemporaryDirectory(prefix="headrace-probe-") as name:
            folder = os.path.realpath(name)
            spec = Spec(workspace=f"{folder}/home", private=folder, limits=_PROBE_LIMITS)
            for part in (spec.home, spec.tmp, spec.shm):
                os.mkdir(part)
            self._host = Host(landlock.abi())
            if error := await self._try(spec):
                self._host = replace(self._host, no_namespaces=error)
                if second := await self._try(spec):
                    self._host = replace(self._host, no_sandbox=f"with namespaces, {error}; without, {second}")
        return self._host

    async def get(self, run: str, spec: Spec) -> CellBase | Refused:
        async with self._opening.setdefault(run, trio.Lock()):
            if cell := self._cells.get(run):
                if not cell.closed and cell.layout.spec == spec and not cell.layout.guards.replaced():
                    return cell
                await cell.close("the sandbox had to be set up anew")
            try:
                if reason := refusal(spec, self._host):
                    return Refused(reason)
                layout = lay_out(spec, self._host, self._toolchains)
                cell = GuestCell(layout, spec.guest, self._nursery) if spec.guest else Cell(layout, self._nursery)
            except (OSError, subprocess.SubprocessError) as error:
                return Refused(f"The sandbox could not be set up: {error}.")
            if refused := await cell.opened():
                return Refused(f"The sandbox could not be set up: {refused.error}.")
            self._cells[run] = cell
            return cell

    async def end(self, run: str) -> None:
        async with self._opening.setdefault(run, trio.Lock()):
            if cell := self._cells.get(run):
                await cell.close("its work was done")

    async def watch(self) -> None:
        while True:
            await trio.sleep(_LOOK_SECS)
            self._cells = {run: cell for run, cell in self._cells.items() if not cell.gone.is_set()}
            empty = 0
            for cell in sorted(self._cells.values(), key=lambda cell: -cell.used_at):
                if cell.closed:
                    continue
                cell.look()
                empty += 0 if cell.busy else cell.weight
                idle_secs = 0 if cell.calls else trio.current_time() - cell.used_at
                spare = not cell.busy and (empty > MAX_EMPTY_CELLS or idle_secs > _EMPTY_SECS)
                if spare or idle_secs > cell.layout.spec.limits.idle_secs:
                    cell.start_closing("it was idle")

    async def close(self) -> None:
        async with trio.open_nursery() as nursery:
            for cell in self._cells.values():
                nursery.start_soon(cell.close, "the executor stopped")

    async def _try(self, spec: Spec) -> str | None:
        cell = Cell(lay_out(spec, self._host, self._toolchains), self._nursery)
        refused = await cell.opened()
        cell.start_closing("it was only a probe")
        return refused.error if refused else None
