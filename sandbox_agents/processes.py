"""Starting, finding, measuring and killing processes."""

import os
import signal
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

from headrace.sandbox_agents.linux import kernel

_HAS_CHILD_LISTS = os.path.exists("/proc/thread-self/children")
_DYING_SECS = 0.002


def fork(main: Callable[[], object]) -> int:
    """Run `main` in a copy of this process, which never returns to the caller's code."""
    if pid := os.fork():
        return pid
    try:
        main()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def close_all_but(*kept: int) -> None:
    """Standard input, output and error stay too."""
    low = 3
    for fd in sorted(kept):
        os.closerange(low, fd)
        low = fd + 1
    os.closerange(low, os.sysconf("SC_OPEN_MAX"))


def adopt_orphans() -> None:
    """No descendant can then leave this process's tree, by `setsid` or a double fork."""
    if sys.platform == "linux":
        kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)


def descendants(root: int) -> Iterator[int]:
    """Parents come before their children, which are looked up first so that killing as they come loses none."""
    children = _listed_children if _HAS_CHILD_LISTS else _scanned_children().__getitem__
    ahead = list(children(root))
    while ahead:
        pid = ahead.pop()
        ahead += children(pid)
        yield pid


def kill_descendants() -> None:
    """Returns when all are gone. The caller has adopted orphans."""
    while True:
        found = False
        for pid in descendants(os.getpid()):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
                found = True
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                found = True
        except ChildProcessError:
            return
        if not found:
            return
        time.sleep(_DYING_SECS)


def numbers(pid: int, file: str, *names: str) -> list[int]:
    """Values from a file of `Name: number` lines in /proc. A process that is gone has none."""
    lines = (line.split() for line in _read(f"/proc/{pid}/{file}").splitlines())
    wanted = [f"{name}:".encode() for name in names]
    return [int(words[1]) for words in lines if words and words[0] in wanted]


def _listed_children(pid: int) -> list[int]:
    with suppress(OSError):
        threads = os.listdir(f"/proc/{pid}/task")
        return [int(child) for tid in threads for child in _read(f"/proc/{pid}/task/{tid}/children").split()]
    return []


def _scanned_children() -> defaultdict[int, list[int]]:
    children = defaultdict(list)
    with suppress(FileNotFoundError):
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            for parent in numbers(pid, "status", "PPid"):
                children[parent].append(pid)
    return children


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read()
    return b""
