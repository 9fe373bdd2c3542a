"""Namespaces: a cell gets its own users, processes, network and IPC, and a root with only its layout in it."""

import fcntl
import os
import socket
import stat
import struct
from contextlib import suppress

from headrace.sandbox_agents.guards import Guards
from headrace.sandbox_agents.layout import Layout
from headrace.sandbox_agents.linux import kernel
from headrace.sandbox_agents.linux.kernel import AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW
from headrace.sandbox_agents.linux.landlock import DEVICES
from headrace.sandbox_agents.paths import within

_MOUNT, _CGROUP, _UTS, _IPC, _USER, _PID, _NET = 1 << 17, *(1 << bit for bit in range(25, 31))
ALL = _MOUNT | _CGROUP | _UTS | _IPC | _USER | _PID | _NET

_READ_ONLY, _NO_SUID, _NO_DEV, _NO_EXEC = 1, 2, 4, 8
_PRIVATE_TREE = 1 << 18 | 1 << 14
_RECURSIVE = 0x8000
_DETACH = 2
_SET_INTERFACE_FLAGS = 0x8914

_STAGE = "/dev"
"""Where the new root is built. Any folder would do: all that it needs from the host is taken first."""
_DEV_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
}


def enter_user_and_pid() -> None:
    """The caller keeps its user and group, and its next child is process 1."""
    uid, gid = os.geteuid(), os.getegid()
    kernel.call("unshare", _USER | _PID)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
        _write(f"/proc/self/{name}", text.encode())


def enter_the_rest(layout: Layout) -> None:
    kernel.call("unshare", _MOUNT | _UTS | _IPC | (_NET if layout.spec.deny_network else 0))
    if layout.spec.deny_network:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", 1))
    kernel.call("mount", None, "/", None, _PRIVATE_TREE, None)
    _build_root(layout)
    os.chdir(_STAGE)
    kernel.call("pivot_root", ".", ".")
    kernel.call("umount2", ".", _DETACH)
    os.chdir("/")


def _build_root(layout: Layout) -> None:
    spec = layout.spec
    # Root could change the mode of the host's devices if they were not mounted read-only.
    trees = {path: _copy(path, _READ_ONLY) for path in (*layout.readable, *DEVICES)}
    trees |= {path: _copy(path) for path in layout.writable}
    trees.setdefault("/tmp", _copy(spec.tmp))
    trees.setdefault("/dev/shm", _copy(spec.shm))
    roots = [*layout.readable, *layout.writable]
    links = {link: text for link, text in {**layout.links, **_DEV_LINKS}.items() if not within(link, roots)}

    # Mount points and links are made only in empty file systems, where no command can have laid a link.
    blanks = {folder for folder in spec.hidden if within(folder, layout.readable) and os.path.isdir(folder)}
    for shared, own in (("/tmp", spec.tmp), ("/dev/shm", spec.shm)):
        below = [path for path in (*roots, *links) if path.startswith(f"{shared}/") and not within(shared, roots)]
        for name in {path[len(shared) + 1 :].split("/")[0] for path in below}:
            with suppress(FileNotFoundError, IsADirectoryError):
                os.unlink(f"{own}/{name}")
            if f"{shared}/{name}" not in (*trees, *links):
                blanks.add(f"{shared}/{name}")

    _mount("tmpfs", "/", "mode=755")
    for path in sorted({*trees, *blanks}):
        if path in trees:
            _attach(trees[path], path)
        else:
            _mount("tmpfs", path, "mode=755")
    for link, text in links.items():
        os.makedirs(_STAGE + os.path.dirname(link), exist_ok=True)
        os.symlink(text, _STAGE + link)
    _mount("devpts", "/dev/pts", "newinstance,ptmxmode=666")
    # Read-only, because root needs no capability to write to /proc/sys.
    _mount("proc", "/proc", "hidepid=ptraceable", _READ_ONLY | _NO_DEV | _NO_EXEC)
    _guard(layout.guards)
    for path in (*blanks, "/"):
        _set(AT_FDCWD, _STAGE + path, 0, _READ_ONLY)


def _guard(guards: Guards) -> None:
    """A mount point cannot be renamed or removed, and a read-only one cannot be changed."""
    for path in sorted(guards.pinned | guards.frozen):
        _attach(_copy(_STAGE + path, _READ_ONLY if path in guards.frozen else 0), path)
    for number, (path, content) in enumerate(guards.masked.items()):
        stand_in = f"{_STAGE}/dev/.stand-in-{number}"
        if os.path.isdir(_STAGE + path):
            os.mkdir(stand_in)
        else:
            _write(stand_in, content)
        _attach(_copy(stand_in, _READ_ONLY), path)


def _write(path: str, content: bytes) -> None:
    try:
        with open(path, "wb") as file:
            file.write(content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def _copy(path: str, attributes: int = 0) -> int:
    """A mount of `path` and all below it that is not attached anywhere yet."""
    tree = kernel.call("open_tree", AT_FDCWD, path, 1 | os.O_CLOEXEC | _RECURSIVE | AT_SYMLINK_NOFOLLOW, about=path)
    _set(tree, "", AT_EMPTY_PATH | _RECURSIVE, attributes | _NO_SUID)
    return tree


def _set(fd: int, path: str, flags: int, attributes: int) -> None:
    kernel.call("mount_setattr", fd, path, flags, struct.pack("4Q", attributes, 0, 0, 0), 32, about=path)


def _attach(tree: int, path: str) -> None:
    target = _STAGE + path
    if not os.path.lexists(target):
        is_folder = stat.S_ISDIR(os.fstat(tree).st_mode)
        os.makedirs(target if is_folder else os.path.dirname(target), exist_ok=True)
        if not is_folder:
            os.mknod(target)
    kernel.call("move_mount", tree, "", AT_FDCWD, target, 4, about=path)
    os.close(tree)


def _mount(kind: str, path: str, options: str, flags: int = 0) -> None:
    os.makedirs(_STAGE + path, exist_ok=True)
    kernel.call("mount", kind, _STAGE + path, kind, flags | _NO_SUID, options, about=path)
