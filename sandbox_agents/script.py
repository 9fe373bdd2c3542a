"""A hook's command: it has input and variables, its two outputs stay apart, and it is asked to stop first."""

import os
import selectors
import signal
import socket
import subprocess
import time
from contextlib import suppress

import msgspec

from headrace.sandbox_agents import processes
from headrace.sandbox_agents.layout import Layout
from headrace.sandbox_agents.output import masked_bytes
from headrace.sandbox_agents.sealing import sealed_environment
from headrace.sandbox_agents.wire import CHUNK_BYTES, Done, Exit, Script

_GRACE_SECS = 0.2
_LOOK_SECS = 0.01


def run(script: Script, layout: Layout, line: socket.socket) -> Done:
    processes.adopt_orphans()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # While it is ignored, every exit status reads as 0.
    try:
        shell = subprocess.Popen(
            ["bash", "-c", script.command],
            executable=layout.shell,
            env={**(sealed_environment(layout) if script.sealed else layout.environment), **script.variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            process_group=0,
            preexec_fn=_default_signals,
        )
    except (OSError, ValueError) as error:
        return Done(f"It could not start: {error}.", True)
    ended = _attend(shell, script, line)
    # A signal would interrupt a `kill` that is waiting for the broker.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    if ended.status is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(shell.pid, signal.SIGTERM)
            time.sleep(_GRACE_SECS)
            os.killpg(shell.pid, signal.SIGKILL)
        processes.kill_descendants()
    outputs = (masked_bytes(output, layout.spec.secrets) for output in (ended.stdout, ended.stderr))
    return Done(msgspec.json.encode(Exit(ended.status, *outputs)).decode())


def _default_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)


def _attend(shell: "subprocess.Popen[bytes]", script: Script, line: socket.socket) -> Exit:
    """Until the shell ends, whatever it leaves in the background, or until the time is up or the line closes."""
    assert shell.stdin
    assert shell.stdout
    assert shell.stderr
    deadline, rest = time.monotonic() + script.timeout_secs, memoryview(script.stdin)
    outputs = {shell.stdout.fileno(): bytearray(), shell.stderr.fileno(): bytearray()}
    selector = selectors.PollSelector()
    for fd in (*outputs, line.fileno()):
        selector.register(fd, selectors.EVENT_READ)
    os.set_blocking(selector.register(shell.stdin, selectors.EVENT_WRITE).fd, False)
    while time.monotonic() < deadline:
        status = shell.poll()
        for key, _ in selector.select(_LOOK_SECS if status is None else 0):
            if key.fd == line.fileno():
                return Exit()
            if key.fd in outputs:
                data = os.read(key.fd, 16 * CHUNK_BYTES)  # All that a pipe can hold.
                outputs[key.fd] += data[: script.max_bytes - len(outputs[key.fd])]
                if not data:
                    selector.unregister(key.fd)
                continue
            try:
                rest = rest[os.write(key.fd, rest) :]
            except BrokenPipeError:
                rest = rest[:0]
            if not rest:
                selector.unregister(key.fd)
                shell.stdin.close()
        if status is not None:
            return Exit(status, *map(bytes, outputs.values()))
    return Exit()
