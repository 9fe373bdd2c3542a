"""The broker: where there are no namespaces, it decides on the system calls that Landlock does not cover.

A call whose target is in the caller's memory is carried out here, on a copy. Only a call that is decided by
its registers, or that Landlock governs anyway, is handed back to the kernel.
"""

import errno
import os
import socket
from contextlib import suppress

from headrace.sandbox_agents import processes
from headrace.sandbox_agents.layout import Layout
from headrace.sandbox_agents.linux import kernel, rules
from headrace.sandbox_agents.linux.kernel import AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW
from headrace.sandbox_agents.linux.loopback import Loopback
from headrace.sandbox_agents.linux.question import Question, denied
from headrace.sandbox_agents.paths import within

_FLAGS_AT = {"fchmodat": None, "fchmodat2": 3, "fchownat": 4, "utimensat": 3}
_SHM = "/dev/shm/"


class Broker:
    def __init__(self, layout: Layout, listener: int, keeper: int, gate: socket.socket | None) -> None:
        self._layout = layout
        self._listener = listener
        self._keeper = keeper
        self._loopback = Loopback(layout.writable, gate)

    def fileno(self) -> int:
        return self._listener

    def answer(self) -> None:
        # The caller may be killed at any moment, and its question with it.
        with suppress(OSError), Question(self._listener) as question:
            try:
                value = self._decide(question)
            except OSError as error:
                question.reply(0, error.errno or errno.EPERM)
            else:
                question.reply(value)

    def _decide(self, question: Question) -> int | None:
        call = question.call
        if call in rules.CHANGES.split():
            self._change(question)
            return 0
        if call in ("bind", "connect", "listen"):
            self._loopback.perform(question)
            return 0
        if call in rules.OPENS or "link" in call:
            return self._shared_memory(question)
        target = question.integer(2 if call == "fcntl" else 1 if call in rules.PRIORITIES else 0)
        if target:
            self._require_inside(target)
        return None

    def _change(self, question: Question) -> None:
        """A file's mode, owner or times."""
        call, values = question.call, 1
        if call in ("fchmod", "fchown"):
            file = question.locate(question.integer(0), "")
        elif call in _FLAGS_AT:
            at, values = _FLAGS_AT[call], 2
            flags = question.integer(at) if at else 0
            path = question.text(1) if question.arguments[1] else ""
            if question.arguments[1] and not path and not flags & AT_EMPTY_PATH:
                raise denied(errno.ENOENT)
            file = question.locate(question.integer(0), path, follow=not flags & AT_SYMLINK_NOFOLLOW)
        elif path := question.text(0):
            file = question.locate(AT_FDCWD, path, follow=call != "lchown")
        else:
            raise denied(errno.ENOENT)
        if not within(os.readlink(file), [*self._layout.writable, self._layout.spec.shm]):
            raise denied()
        if "chmod" in call:
            os.chmod(file, question.arguments[values] & 0o7777)
        elif "chown" in call:
            kernel.call("fchownat", AT_FDCWD, file, question.integer(values), question.integer(values + 1), 0)
        else:
            times = question.memory(values, 32).ljust(32, b"\xff") if question.arguments[values] else None
            kernel.call("utimensat", AT_FDCWD, file, times, 0)

    def _shared_memory(self, question: Question) -> int | None:
        """The host's /dev/shm is common to all runs, so a name in it stands for one in the run's own folder."""
        call = question.call
        at = int(call.endswith("at"))
        positions = [at, 2 * at + 1] if call.startswith("link") else [at]
        try:
            paths = [question.text(position) for position in positions]
        except OSError:
            return None
        if not all(path.startswith(_SHM) and "/" not in path[len(_SHM) :] for path in paths):
            return None
        own = [f"{self._layout.spec.shm}/{path[len(_SHM) :]}" for path in paths]
        if call in rules.OPENS:
            flags = question.integer(at + 1)
            safe = flags & (os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC) | os.O_NOFOLLOW | os.O_NONBLOCK
            if os.path.isdir(own[0]):
                return None
            return question.give(question.open(own[0], safe, 0o600), flags)
        if call.startswith("link"):
            os.link(own[0], own[1], follow_symlinks=False)
        else:
            os.unlink(own[0])
        return 0

    def _require_inside(self, target: int) -> None:
        """A process or thread, or below zero a group. The cell has its own sessions, so no group spans its edge."""
        if target < 0:
            for pid in processes.descendants(self._keeper):
                with suppress(ProcessLookupError):
                    if os.getpgid(pid) == -target:
                        return
            raise denied(errno.ESRCH)
        parents = processes.numbers(target, "status", "PPid")
        if not parents:
            raise denied(errno.ESRCH)
        while parents != [self._keeper]:
            if not parents:
                raise denied()
            parents = processes.numbers(parents[0], "status", "PPid")
