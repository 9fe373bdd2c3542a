"""One call, in its own process inside the sandbox: a file tool, or a command and all that it starts."""

import errno
import os
import select
import signal
import socket
from contextlib import suppress

from headrace.sandbox_agents import changes, files, preview, processes, script, transplant
from headrace.sandbox_agents.layout import Layout
from headrace.sandbox_agents.wire import (
    CHUNK_BYTES,
    TO_CELL,
    Command,
    Diff,
    Done,
    Frames,
    Mark,
    Preview,
    Script,
    Transplant,
    frame,
)

_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_RESET = (*_IGNORED_BY_PYTHON, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


def main(layout: Layout, line_fd: int, output: int) -> None:
    """The action comes on the line and the answer goes back on it. The line's end means: stop."""
    processes.close_all_but(line_fd, output)
    for fd in (line_fd, output):
        os.set_inheritable(fd, False)
    line, frames = socket.socket(fileno=line_fd), Frames(TO_CELL)
    while data := line.recv(CHUNK_BYTES):
        for action in frames.feed(data):
            if isinstance(action, Command):
                done = _run(action.command, layout, line, output)
            elif isinstance(action, Script):
                done = script.run(action, layout, line)
            elif isinstance(action, Transplant):
                done = transplant.perform(action)
            elif isinstance(action, Preview):
                done = preview.preview(action.action, layout.spec.workspace)
            elif isinstance(action, Mark | Diff):
                os.close(output)
                done = changes.perform(action, layout.spec.home, layout.environment)
            else:
                os.close(output)
                done = files.perform(action, layout.spec.limits.output_bytes)
            line.sendall(frame(done))
            return


def _run(command: str, layout: Layout, line: socket.socket, output: int) -> Done:
    processes.adopt_orphans()
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    try:
        shell = os.posix_spawn(
            layout.shell,
            ["bash", "-c", command],
            layout.environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, output, 2)],
            setpgroup=0,
            setsigmask=(),
            setsigdef=_RESET,
        )
    except ValueError:
        return Done("The command was not run: it holds a NUL character.", True)
    except OSError as error:
        if error.errno == errno.E2BIG:
            return Done("The command was not run: it is too long. Put it in a file with write_file.", True)
        return Done(f"The command was not run: bash could not start. {error.strerror}.", True)
    os.close(output)

    poll = select.poll()
    poll.register(line, select.POLLIN)
    poll.register(woken, select.POLLIN)
    while all(fd == woken for fd, _ in poll.poll()):
        os.read(woken, CHUNK_BYTES)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == shell:
                code = os.waitstatus_to_exitcode(ended[1])
                return Done(is_error=code != 0, exit_code=code if code >= 0 else 128 - code)
    # A signal would interrupt a `kill` that is waiting for the broker.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(shell, signal.SIGKILL)
    processes.kill_descendants()
    return Done(is_error=True)
