"""Landlock: the kernel refuses every file that no rule names."""

import errno
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from headrace.sandbox_agents.linux import kernel
from headrace.sandbox_agents.paths import within

if TYPE_CHECKING:
    from headrace.sandbox_agents.layout import Layout

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")

REFER_ABI = 2
"""Before this, Landlock refuses every rename or link from one folder to another."""
TRUNCATE_ABI = 3
SCOPE_ABI = 6
"""From here on it can keep signals and abstract Unix sockets inside."""
UNIX_PATH_ABI = 9

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_SOCKET, _REFER = 1 << 9, 1 << 13
_MAKE_DEVICES = 1 << 6 | 1 << 11
_TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16
_RIGHTS_BY_ABI = {
    1: (1 << 13) - 1,
    REFER_ABI: _REFER,
    TRUNCATE_ABI: _TRUNCATE,
    5: _IOCTL_DEV,
    UNIX_PATH_ABI: _RESOLVE_UNIX,
}
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
_SCOPES = 0b11


def abi() -> int:
    """Zero where there is no Landlock."""
    with suppress(OSError):
        return kernel.call("landlock_create_ruleset", None, 0, 1)
    return 0


def restrict(layout: "Layout") -> None:
    if layout.namespaces and layout.landlock_abi < REFER_ABI:
        return  # The mounts confine by themselves, and renames go on working.
    if layout.namespaces:
        readable, writable = ["/"], [*layout.writable, "/tmp", "/dev"]
    else:
        readable = [part for root in (*layout.readable, "/proc") for part in _around(root, layout.spec.hidden)]
        writable = [*layout.writable, *DEVICES]
    _enforce(layout.landlock_abi, ~0, _SCOPES, readable, writable)


def restrict_new_sockets(layout: "Layout") -> None:
    """For the broker, which binds Unix sockets by the very path that a command gave."""
    _enforce(layout.landlock_abi, _MAKE_SOCKET | _REFER, 0, [], layout.writable)


def restrict_to_reading(version: int, roots: list[str]) -> None:
    kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    _enforce(version, ~0, _SCOPES, roots, list(DEVICES))


def _enforce(version: int, governed: int, scopes: int, readable: list[str], writable: list[str]) -> None:
    if not version:
        raise OSError(errno.ENOSYS, "this kernel has it turned off, or is older than 5.13", "Landlock")
    handled = governed & sum(rights for since, rights in _RIGHTS_BY_ABI.items() if since <= version)
    attributes = struct.pack("QQQ", handled, 0, scopes if version >= SCOPE_ABI else 0)
    ruleset = kernel.call("landlock_create_ruleset", attributes, len(attributes), 0)
    for paths, rights in ((readable, _READ), (writable, handled & ~_MAKE_DEVICES)):
        for path in paths:
            with suppress(FileNotFoundError, PermissionError):
                _allow(ruleset, path, rights)
    kernel.call("landlock_restrict_self", ruleset, 0)
    os.close(ruleset)


def _around(root: str, hidden: tuple[str, ...]) -> Iterator[str]:
    """A rule covers all below it, so a root with something hidden in it is allowed piece by piece."""
    if not any(within(folder, [root]) for folder in hidden):
        yield root
    elif root not in hidden:
        with suppress(PermissionError):
            for name in os.listdir(root):
                yield from _around(os.path.join(root, name), hidden)


def _allow(ruleset: int, path: str, rights: int) -> None:
    fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    if not stat.S_ISDIR(os.fstat(fd).st_mode):
        rights &= _FOR_FILES
    if rights:
        kernel.call("landlock_add_rule", ruleset, 1, struct.pack("=Qi", rights, fd), 0, about=path)
    os.close(fd)
