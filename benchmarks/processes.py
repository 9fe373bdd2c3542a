"""Starting processes, and accounting for them and for everything that they start."""

import ctypes
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_ROOT = Path(__file__).parents[1]

_prctl = ctypes.CDLL(None).prctl


def spawn(
    command: Sequence[str | Path], env: Mapping[str, str], log: IO[bytes] | None = None, *, piped: bool = True
) -> subprocess.Popen[str]:
    """The process is killed when this one ends, however that happens."""
    return subprocess.Popen(
        command,
        cwd=_ROOT,
        env=env,
        stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
        stdout=subprocess.PIPE if piped else log,
        stderr=log,
        text=True,
        preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )


class Family:
    """The descendants that this process gets from now on.

    A server that detaches from its parent is adopted by this process, so it stays one of them.
    """

    def __init__(self) -> None:
        if _prctl(_PR_SET_CHILD_SUBREAPER, 1):
            raise OSError("This kernel does not let a process adopt its detached descendants.")
        self._older = set(psutil.Process().children(recursive=True))

    def members(self) -> list[psutil.Process]:
        return [process for process in psutil.Process().children(recursive=True) if process not in self._older]

    def cpu_secs(self) -> float:
        """User and system time, with that of children that have ended."""
        return self._sum(lambda process: sum(process.cpu_times()[:4]))

    def resident_bytes(self) -> float:
        """A page that two members share is counted twice."""
        return self._sum(lambda process: process.memory_info().rss)

    def kill(self) -> None:
        while members := self.members():
            for process in members:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(members, timeout=1)

    def _sum(self, measure: Callable[[psutil.Process], float]) -> float:
        total = 0.0
        for process in self.members():
            with suppress(psutil.NoSuchProcess):
                total += measure(process)
        return total
