"""The first process of a guest. It ends when its input does, and the guest with it."""

import os
from contextlib import suppress

import trio

from headrace.sandbox_agents.cells import Cells
from headrace.sandbox_agents.linux import kernel, rules, seccomp
from headrace.sandbox_agents.service import Service, prepare
from headrace.sandbox_agents.toolchains import of_image
from headrace.sandbox_agents.wire import Busy, Host

_REPORT_SECS = 0.2


def main() -> None:
    incoming, outgoing = os.dup(0), os.dup(1)
    for standard in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), standard)
    kernel.drop_privileges()
    # Commands have this process's user id, and must reach neither its memory nor its link.
    kernel.prctl(kernel.PR_SET_DUMPABLE, 0)
    seccomp.install(rules.always())
    prepare()
    trio.run(_serve, incoming, outgoing)


async def _serve(incoming: int, outgoing: int) -> None:
    async with trio.open_nursery() as nursery:
        cells = Cells(nursery, of_image(os.environ))
        service = Service(trio.StapledStream(*map(trio.lowlevel.FdStream, (outgoing, incoming))), cells)
        await service.send(Host())
        nursery.start_soon(cells.watch)
        nursery.start_soon(_report, service, cells)
        with suppress(OSError):
            await service.take_calls(nursery)
        os._exit(0)  # Closing the cell would wait for processes that a command can stop.


async def _report(service: Service, cells: Cells) -> None:
    busy = False
    while True:
        await trio.sleep(_REPORT_SECS)
        if busy != cells.busy:
            await service.send(Busy(busy := cells.busy))
