"""The warden: a cell's outermost process. It is beyond the commands' reach, and ends them all when the cell closes."""

import os
import select
import signal
import socket
from contextlib import suppress

from headrace.sandbox_agents import keeper, processes
from headrace.sandbox_agents.layout import Layout
from headrace.sandbox_agents.linux import kernel, landlock, namespaces
from headrace.sandbox_agents.linux.broker import Broker


def main(layout: Layout, control: socket.socket, lifeline: socket.socket, gate: socket.socket | None) -> None:
    """`lifeline` closes with the cell, or when the sandbox process dies. `control` is for the keeper."""
    signal.set_wakeup_fd(-1)
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    processes.close_all_but(*(each.fileno() for each in (control, lifeline, gate) if each))
    processes.adopt_orphans()
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("500")
    with keeper.reporting(control):
        if layout.namespaces:
            namespaces.enter_user_and_pid()
        elif layout.brokered:
            kernel.drop_privileges()
            landlock.restrict_new_sockets(layout)
        ours, theirs = socket.socketpair()
        keeper_pid = processes.fork(lambda: keeper.main(layout, control, theirs, None if layout.brokered else gate))
    control.close()
    theirs.close()
    try:
        _stand_by(layout, keeper_pid, lifeline, ours, gate)
    finally:
        os.kill(keeper_pid, signal.SIGKILL)
        processes.kill_descendants()
        layout.guards.sweep()


def _stand_by(
    layout: Layout, keeper_pid: int, lifeline: socket.socket, to_keeper: socket.socket, gate: socket.socket | None
) -> None:
    broker = None
    if layout.brokered and (listeners := socket.recv_fds(to_keeper, 1, 1)[1]):
        broker = Broker(layout, listeners[0], keeper_pid, gate)
    poll = select.poll()
    poll.register(lifeline, select.POLLIN)
    poll.register(to_keeper, select.POLLIN)
    if broker:
        poll.register(broker, select.POLLIN)
    while True:
        events = poll.poll()
        if not broker or events != [(broker.fileno(), select.POLLIN)]:
            return
        broker.answer()
