"""System calls that Python has no function for."""

import ctypes
import os
import struct
import sys

from headrace.sandbox_agents.linux.syscalls import MACHINE, NUMBERS

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW = 0x100
AT_EMPTY_PATH = 0x1000
_CAPABILITY_VERSION = 0x20080522

_syscall = ctypes.CDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long


def unsupported() -> str | None:
    if sys.platform != "linux":
        return f"it needs Linux, and this is {sys.platform}"
    if not NUMBERS:
        return f"it needs a 64-bit Python on x86-64 or arm64, and this is {MACHINE}"
    return None


def call(name: str, *arguments: int | bytes | str | None, about: str = "") -> int:
    """An error names the call, and `about`, as its file."""
    values = [
        ctypes.c_long(value) if isinstance(value, int) else os.fsencode(value) if isinstance(value, str) else value
        for value in arguments
    ]
    result: int = _syscall(ctypes.c_long(NUMBERS[name]), *values)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), f"{name} {about}".strip())
    return result


def prctl(option: int, value: int) -> None:
    if NUMBERS:
        call("prctl", option, value, 0, 0, 0)


def drop_privileges() -> None:
    """For good: not even root gets a capability back by running a program."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))
