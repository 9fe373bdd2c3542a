"""Which system calls a command may make, which fail, and which the broker decides."""

import errno
import fcntl
import os
import socket
import stat
from collections.abc import Iterator

from headrace.sandbox_agents.layout import Layout
from headrace.sandbox_agents.linux import landlock, namespaces
from headrace.sandbox_agents.linux.kernel import AT_FDCWD
from headrace.sandbox_agents.linux.seccomp import ALLOW, ASK, Is, Rule, fail

_DENY, _MISSING, _UNSUPPORTED = fail(errno.EPERM), fail(errno.ENOSYS), fail(errno.EOPNOTSUPP)
_NO_NETWORK = fail(errno.EACCES)

OPENS = {"open": 1, "openat": 2}
"""Each with the position of its flags."""
CHANGES = "chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utimensat"
SIGNALS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
TUNINGS = "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler"
PRIORITIES = {"setpriority": 0, "ioprio_set": 1}
"""Each with the first argument that means one process, and not a group or a user."""

_MODE_AT = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2, "creat": 1, "mknod": 1, "mknodat": 2}
_FILE_IOCTL_KINDS = b"fXrv\x94"
"""The requests of file systems, by which an owner changes a file that is open only for reading."""
_HARMLESS_IOCTLS = (0x40049409, 0x4020940D, 0xC020660B, 0x80086601)
"""Cloning into a file that is open for writing, and reading extents and flags."""
_SET_OWNER_IOCTLS = (0x8901, 0x8902)
_F_SETOWN_EX = 15
_SOCKET_TYPE = 0xF


def for_layout(layout: Layout) -> Iterator[Rule]:
    yield from always()
    yield from _sockets(layout)
    if layout.brokered:
        yield from _files(layout.landlock_abi)
        yield from _processes(layout.landlock_abi)


def _each(calls: str, action: int, *tests: Is) -> list[Rule]:
    return [Rule(call, action, tests) for call in calls.split()]


def _has(argument: int, bits: int) -> Is:
    return Is(argument, bits, bits)


def always() -> Iterator[Rule]:
    yield from _each("add_key keyctl request_key bpf perf_event_open userfaultfd syslog fanotify_init setns", _DENY)
    # A filter cannot see the arguments of these. Programs fall back to the older calls.
    yield from _each("clone3 openat2 io_uring_setup", _MISSING)
    yield from _each("clone unshare", ALLOW, Is(0, 0, namespaces.ALL))
    yield from _each("clone unshare", _DENY)
    # A set-user-ID file would hand the executor's account to anyone on the host who can reach it.
    for call, at in _MODE_AT.items():
        yield Rule(call, _DENY, (_has(at, stat.S_ISUID),))
    for call, at in OPENS.items():
        for making in (os.O_CREAT, os.O_TMPFILE):
            yield Rule(call, _DENY, (_has(at, making), _has(at + 1, stat.S_ISUID)))


def _sockets(layout: Layout) -> Iterator[Rule]:
    own_network = layout.namespaces and layout.spec.deny_network
    unix, stream = Is(0, socket.AF_UNIX), Is(1, socket.SOCK_STREAM, _SOCKET_TYPE)
    if own_network or (layout.namespaces and layout.landlock_abi >= landlock.SCOPE_ABI):
        yield from _each("socket socketpair", ALLOW, unix)
    else:
        # A datagram socket can send to any address, even when it is one of a pair.
        yield Rule("socketpair", ALLOW, (unix, stream))
        yield Rule("socketpair", ALLOW, (unix, Is(1, socket.SOCK_SEQPACKET, _SOCKET_TYPE)))
    internet = [Is(0, socket.AF_INET), Is(0, socket.AF_INET6)]
    if own_network or not layout.spec.deny_network:
        yield from (Rule("socket", ALLOW, (family,)) for family in internet)
        yield Rule("socket", ALLOW, (Is(0, socket.AF_NETLINK), Is(2, socket.NETLINK_ROUTE)))
    else:
        for protocol in (0, socket.IPPROTO_TCP):
            yield from (Rule("socket", ALLOW, (family, stream, Is(2, protocol))) for family in internet)
        yield Rule("socket", ALLOW, (unix, stream))
        yield from _each("bind connect listen", ASK)
        # TCP Fast Open connects without `connect`.
        yield from _each("sendto sendmmsg", _NO_NETWORK, _has(3, socket.MSG_FASTOPEN))
        yield Rule("sendmsg", _NO_NETWORK, (_has(2, socket.MSG_FASTOPEN),))
    yield from _each("socket socketpair", _NO_NETWORK)


def _files(abi: int) -> Iterator[Rule]:
    """Landlock governs a file's content and name, and nothing else about it."""
    yield from _each(CHANGES, ASK)
    yield from _each("utime utimes futimesat inotify_init inotify_init1", _MISSING)
    for verb in ("get", "set", "list", "remove"):
        yield from _each(f"{verb}xattr l{verb}xattr f{verb}xattr", _UNSUPPORTED)
    yield from (Rule("ioctl", ALLOW, (Is(1, request),)) for request in _HARMLESS_IOCTLS)
    yield from (Rule("ioctl", _UNSUPPORTED, (Is(1, kind << 8, 0xFF00),)) for kind in _FILE_IOCTL_KINDS)
    if abi < landlock.TRUNCATE_ABI:
        yield Rule("truncate", _DENY)
        for call, at in OPENS.items():
            for no_write in (os.O_RDONLY, os.O_ACCMODE):
                yield Rule(call, _DENY, (Is(at, os.O_TRUNC | no_write, os.O_TRUNC | os.O_ACCMODE),))
    # These are the calls by which the C library reaches /dev/shm.
    for call, at in OPENS.items():
        yield Rule(call, ASK, (Is(at, os.O_NOFOLLOW, os.O_NOFOLLOW | os.O_DIRECTORY | os.O_PATH | os.O_NOCTTY),))
        yield Rule(call, ASK, (_has(at, os.O_RDWR | os.O_EXCL),))
    yield from _each("link unlink", ASK)
    yield from _each("linkat unlinkat", ASK, Is(0, AT_FDCWD))


def _processes(abi: int) -> Iterator[Rule]:
    yield from _each("shmget shmat shmctl semget semop semtimedop semctl", _MISSING)
    yield from _each("msgget msgsnd msgrcv msgctl mq_open mq_unlink", _MISSING)
    yield from _each(TUNINGS, ALLOW, Is(0, 0))
    yield from _each(TUNINGS, ASK)
    for call, one_process in PRIORITIES.items():
        yield Rule(call, ALLOW, (Is(0, one_process), Is(1, 0)))
        yield Rule(call, ASK, (Is(0, one_process),))
        yield Rule(call, _DENY)
    if abi < landlock.SCOPE_ABI:
        yield from _each(SIGNALS, ASK)
        yield Rule("pidfd_send_signal", _MISSING)
        # The owner of a file is sent a signal when the file is ready.
        yield Rule("fcntl", ASK, (Is(1, fcntl.F_SETOWN),))
        yield Rule("fcntl", _DENY, (Is(1, _F_SETOWN_EX),))
        yield from (Rule("ioctl", _DENY, (Is(1, request),)) for request in _SET_OWNER_IOCTLS)
