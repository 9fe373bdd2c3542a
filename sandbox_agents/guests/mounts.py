"""What a guest sees of this host. Everything keeps its path."""

import errno
import os
import shutil
from contextlib import suppress

from headrace.sandbox_agents.layout import Layout
from headrace.sandbox_agents.paths import within
from headrace.sandbox_agents.toolchains import KIT
from headrace.sandbox_agents.wire import Guest, Mount


def mounts_of(layout: Layout, guest: Guest) -> list[Mount]:
    """Outer ones first. The run must have no process, since this changes folders that its commands can write in."""
    spec, guards = layout.spec, layout.guards
    mounts = {path: Mount(path, path) for path in layout.readable} | {KIT: Mount(guest.kit, KIT)}
    mounts |= {path: Mount(path, path, writable=True) for path in layout.writable}
    blanks = [folder for folder in spec.hidden if within(folder, layout.readable) and os.path.isdir(folder)]
    if guest.is_machine:
        if blanks or guards.needs_mounts:
            cause = "a virtual machine gets a folder whole, so nothing in it can be hidden or guarded"
            raise OSError(errno.ENOTSUP, cause, blanks[0] if blanks else spec.workspace)
        return sorted(mounts.values(), key=lambda mount: mount.target)

    for path in guards.pinned | guards.frozen:
        if os.path.islink(path):
            raise OSError(errno.ENOTSUP, "a container cannot guard a symbolic link", path)
        mounts[path] = Mount(path, path, writable=not within(path, guards.frozen))
    stand_ins = dict.fromkeys([*blanks, *(link for link in guards.links if not within(link, mounts))], b"")
    _clear(stage := f"{spec.private}/stand-ins")
    os.mkdir(stage)
    for number, (path, content) in enumerate((stand_ins | guards.masked).items()):
        mounts[path] = Mount(f"{stage}/{number}", path)
        _make(mounts[path].source, None if os.path.isdir(path) else content)
    own = {"/tmp": spec.tmp, "/dev/shm": spec.shm}
    own = {path: source for path, source in own.items() if not within(path, mounts)}
    mounts |= {path: Mount(source, path, writable=True) for path, source in own.items()}
    for path in (*blanks, *own):
        _make_mount_points(mounts[path], mounts)
    return sorted(mounts.values(), key=lambda mount: mount.target)


def _make_mount_points(outer: Mount, mounts: dict[str, Mount]) -> None:
    """The engine would make them as root, and would follow a link that a command has laid."""
    below = {path[len(outer.target) + 1 :]: mounts[path] for path in mounts if path.startswith(f"{outer.target}/")}
    for top in {path.split("/")[0] for path in below}:
        _clear(f"{outer.source}/{top}")
    for path, mount in below.items():
        _make(f"{outer.source}/{path}", None if os.path.isdir(mount.source) else b"")


def _make(path: str, content: bytes | None) -> None:
    os.makedirs(path if content is None else os.path.dirname(path), exist_ok=True)
    if content is not None:
        with open(path, "wb") as file:
            file.write(content)


def _clear(path: str) -> None:
    with suppress(FileNotFoundError):
        try:
            os.unlink(path)
        except IsADirectoryError:
            shutil.rmtree(path)
