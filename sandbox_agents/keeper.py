"""The keeper: confines itself once, and then forks a process for each of a run's calls.

So a call pays for no set-up, and it can see and signal the background jobs of earlier calls.
"""

import os
import resource
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from headrace.sandbox_agents import call, processes
from headrace.sandbox_agents.layout import Layout
from headrace.sandbox_agents.linux import kernel, landlock, namespaces, rules, seccomp
from headrace.sandbox_agents.wire import Done, Proxy, Refused, frame


def main(layout: Layout, control: socket.socket, to_warden: socket.socket, gate: socket.socket | None) -> None:
    processes.close_all_but(*(each.fileno() for each in (control, to_warden, gate) if each))
    with reporting(control):
        os.setsid()
        processes.adopt_orphans()
        if layout.spec.confined:
            _confine(layout, to_warden)
        if gate:
            with gate, socket.create_server(("127.0.0.1", Proxy.PORT), backlog=socket.SOMAXCONN) as listener:
                socket.send_fds(gate, [b"!"], [listener.fileno()])
        _limit(layout)
        os.chdir(layout.spec.workspace)
        null = os.open(os.devnull, os.O_RDWR)
        for standard in range(3):
            os.dup2(null, standard)
    control.sendall(frame(Done()))

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while fds := socket.recv_fds(control, 1, 2)[1]:
        processes.fork(partial(call.main, layout, *fds))
        for fd in fds:
            os.close(fd)
    processes.kill_descendants()


@contextmanager
def reporting(control: socket.socket) -> Iterator[None]:
    """A step of the set-up that fails ends this process, and the cell is told why."""
    try:
        yield
    except OSError as error:
        control.sendall(frame(Refused(f"{error.filename or 'set-up'}: {error.strerror}")))
        os._exit(1)


def _confine(layout: Layout, to_warden: socket.socket) -> None:
    if layout.namespaces:
        namespaces.enter_the_rest(layout)
        kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
    kernel.drop_privileges()
    # This process is a copy of one that has seen other runs, so commands must not read its memory.
    kernel.prctl(kernel.PR_SET_DUMPABLE, 0)
    landlock.restrict(layout)
    listener = seccomp.install(rules.for_layout(layout), listen=layout.brokered)
    if layout.brokered:
        socket.send_fds(to_warden, [b"!"], [listener])
        os.close(listener)


def _limit(layout: Layout) -> None:
    limits = layout.spec.limits
    wanted = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: limits.file_mib << 20}
    if layout.namespaces:
        # Only here does the kernel count by sandbox. This stops a fork bomb between two looks at the cell.
        wanted[resource.RLIMIT_NPROC] = 2 * limits.processes
    for kind, most in wanted.items():
        hard = resource.getrlimit(kind)[1]
        most = most if hard == resource.RLIM_INFINITY else min(most, hard)
        resource.setrlimit(kind, (most, most))
