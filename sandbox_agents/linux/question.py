"""A system call that waits for the broker, and the means to look into its caller."""

import ctypes
import errno
import fcntl
import os
import struct
from contextlib import ExitStack

from headrace.sandbox_agents import processes
from headrace.sandbox_agents.linux import kernel
from headrace.sandbox_agents.linux.syscalls import NAMES

_RECEIVE, _SEND, _IS_WAITING, _ADD_FILE = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_QUESTION = struct.Struct("=QI4xi4x8x6Q")
_PATH_BYTES = 4096
_CONTINUE = 1


def denied(code: int = errno.EPERM) -> OSError:
    return OSError(code, os.strerror(code))


class Question(ExitStack):
    """Files that were opened for it are closed with it."""

    def __init__(self, listener: int) -> None:
        super().__init__()
        self._listener = listener
        buffer = bytearray(_QUESTION.size)
        fcntl.ioctl(listener, _RECEIVE, buffer)
        self._id, thread, number, *arguments = _QUESTION.unpack(buffer)
        self.thread: int = thread
        self.call = NAMES[number]
        self.arguments: list[int] = arguments

    def integer(self, position: int) -> int:
        return ctypes.c_int(self.arguments[position]).value

    def memory(self, position: int, size: int) -> bytes:
        """A copy of what an argument points to. The caller can change the original, so act only on the copy."""
        fd = self.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(fd, size, self.arguments[position])
        except (OSError, OverflowError):
            raise denied(errno.EFAULT) from None

    def text(self, position: int) -> str:
        return os.fsdecode(self.memory(position, _PATH_BYTES).partition(b"\0")[0])

    def open(self, path: str, flags: int, mode: int = 0, *, dir_fd: int | None = None) -> int:
        return self._own(os.open(path, flags, mode, dir_fd=dir_fd))

    def locate(self, folder: int, path: str, *, follow: bool = True) -> str:
        """What the caller means by a path, as a name that stays with that file whatever is renamed."""
        own = f"/proc/{self.thread}"
        for alias, meant in (("/proc/self/", own), ("/proc/thread-self/", own), ("/dev/fd/", f"{own}/fd")):
            if path.startswith(alias):
                path = f"{meant}/{path.removeprefix(alias)}"
        fd = None
        if not path.startswith("/"):
            fd = self.open(f"{own}/cwd" if folder == kernel.AT_FDCWD else f"{own}/fd/{folder}", os.O_PATH)
        if path:
            fd = self.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW), dir_fd=fd)
        return f"/proc/self/fd/{fd}"

    def borrow(self, position: int) -> int:
        """The very file that an argument names."""
        for process in processes.numbers(self.thread, "status", "Tgid"):
            handle = self._own(os.pidfd_open(process))
            return self._own(kernel.call("pidfd_getfd", handle, self.integer(position), 0))
        raise denied(errno.ESRCH)

    def give(self, fd: int, flags: int) -> int:
        """Returns the file's number in the caller."""
        request = bytearray(struct.pack("=QIIII", self._id, 0, fd, 0, flags & os.O_CLOEXEC))
        return int(fcntl.ioctl(self._listener, _ADD_FILE, request))

    def reply(self, value: int | None, error: int = 0) -> None:
        """With no value, the kernel carries the call out as the caller made it, under Landlock."""
        flags = _CONTINUE if value is None else 0
        fcntl.ioctl(self._listener, _SEND, struct.pack("=QqiI", self._id, value or 0, -error, flags))

    def _own(self, fd: int) -> int:
        """The caller must still be waiting, or its id may be another process's by now."""
        self.callback(os.close, fd)
        fcntl.ioctl(self._listener, _IS_WAITING, struct.pack("=Q", self._id))
        return fd
