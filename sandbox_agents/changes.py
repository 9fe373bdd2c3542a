"""What has changed in the workspace since a mark. Like the file tools, this runs inside the sandbox.

A mark is a list of the files and a copy of each that is text. It lies in the run's private home folder.
"""

import difflib
import hashlib
import os
import stat
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec

from headrace.env_files import is_env_file
from headrace.sandbox_agents.files import NOT_ENTERED
from headrace.sandbox_agents.wire import Diff, Done, Mark

MAX_FILES = 100_000
MAX_FILE_BYTES = 1 << 20
MAX_KEPT_BYTES = 256 << 20
MAX_DIFF_BYTES = 128 << 10
MAX_DIFF_LINES = 2000
SMALL_LINES = 5
_MAX_NAMES = 200
_MAX_LINE_CHARS = 1000
_SETTLED_NS = 2 * 10**9
"""A file that changed more recently than this could change again and keep its times."""


class _File(msgspec.Struct, frozen=True, array_like=True):
    kind: str
    digest: str
    stamp: tuple[int, int, int] | None


class _Marked(msgspec.Struct, frozen=True):
    name: str
    files: dict[bytes, _File]


def perform(action: Mark | Diff, home: str, environment: Mapping[str, str]) -> Done:
    store = f"{home}/.cache/headrace-mark"
    try:
        names = {name for name in _names(b".", environment) if not is_env_file(os.fsdecode(os.path.basename(name)))}
        if len(names) > MAX_FILES:
            return Done(f"The workspace has more than {MAX_FILES:,} files.", True)
        marked = _load(store)
        if isinstance(action, Mark):
            _mark(store, action.name, names, marked.files)
            return Done()
        if marked.name != action.since:
            return Done("The record of the files at the start of the turn is gone.", True)
        return Done(_diff(store, names, marked.files, action.skip_small))
    except OSError as error:
        return Done(f"The files could not be compared: {error.strerror}.", True)


def _names(folder: bytes, environment: Mapping[str, str]) -> Iterator[bytes]:
    """In a repository, Git says which files count. A repository inside it is listed by its own rules."""
    folders = [folder]
    while folders:
        folder = folders.pop()
        entries = _asked_of_git(folder, environment) if os.path.lexists(folder + b"/.git") else None
        if entries is None:
            entries = []
            with suppress(PermissionError, FileNotFoundError):
                entries = [name for name in os.listdir(folder) if os.fsdecode(name) not in NOT_ENTERED]
        for entry in entries:
            path = os.path.normpath(os.path.join(folder, entry))
            if os.path.islink(path) or not os.path.isdir(path):
                yield path
            elif path != folder:
                folders.append(path)


def _asked_of_git(folder: bytes, environment: Mapping[str, str]) -> list[bytes] | None:
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    command += [f"--exclude={name}/" for name in NOT_ENTERED]
    with suppress(OSError, subprocess.CalledProcessError):
        listed = subprocess.run(command, cwd=folder, env=environment, input=b"", capture_output=True, check=True)
        return listed.stdout.split(b"\0")[:-1]
    return None


def _look(name: bytes, before: _File | None) -> tuple[_File | None, bytes | None]:
    """The file, and its content if that had to be read and is text. A link's content is where it points."""
    try:
        status = os.lstat(name)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None, None
    link = stat.S_ISLNK(status.st_mode)
    if not (link or stat.S_ISREG(status.st_mode)):
        return None, None
    stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if before and before.stamp == stamp:
        return before, None
    content = os.readlink(name) + b"\n" if link else None
    if not link and status.st_size <= MAX_FILE_BYTES:
        with suppress(PermissionError, FileNotFoundError), open(name, "rb") as file:
            content = file.read(MAX_FILE_BYTES)
    kind = "link" if link else "executable" if status.st_mode & stat.S_IXUSR else "file"
    digest = hashlib.sha256(repr(stamp[:2]).encode() if content is None else content).hexdigest()
    settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
    return _File(kind, digest, stamp if settled else None), None if b"\0" in (content or b"") else content


def _load(store: str) -> _Marked:
    with suppress(FileNotFoundError, msgspec.DecodeError), open(f"{store}/list", "rb") as file:
        return msgspec.msgpack.decode(file.read(), type=_Marked)
    return _Marked("", {})


def _mark(store: str, mark: str, names: set[bytes], earlier: dict[bytes, _File]) -> None:
    os.makedirs(store, exist_ok=True)
    files, room = {}, MAX_KEPT_BYTES
    for name in sorted(names):
        file, content = _look(name, earlier.get(name))
        if file is None:
            continue
        files[name] = file
        if os.path.exists(copy := f"{store}/{file.digest}"):
            room -= os.path.getsize(copy)
        elif content is not None and len(content) <= room:
            room -= len(content)
            _write(copy, content)
    _write(f"{store}/list", msgspec.msgpack.encode(_Marked(mark, files)))
    for unused in set(os.listdir(store)) - {"list", *(file.digest for file in files.values())}:
        os.unlink(f"{store}/{unused}")


def _write(path: str, content: bytes) -> None:
    with open(f"{path}.draft", "wb") as file:
        file.write(content)
    os.replace(f"{path}.draft", path)


def _diff(store: str, names: set[bytes], marked: dict[bytes, _File], skip_small: bool) -> str:
    """A line that counts the files, a line for each, and as much of the unified diff as the limits allow."""
    listed: list[str] = []
    patches: list[list[str]] = []
    whole = True
    for name in sorted(names | marked.keys()):
        old = marked.get(name)
        new, content = _look(name, old)
        if (old and (old.kind, old.digest)) == (new and (new.kind, new.digest)):
            continue
        shown = repr(name.decode(errors="replace"))[1:-1]
        verb = "changed" if old and new else "deleted" if old else "added"
        kind = f" (now: {new.kind})" if new and new.kind != (old.kind if old else "file") else ""
        patch = None
        if len(patches) < _MAX_NAMES:
            patch = _patch(shown, _kept(store, old) if old else b"", content if new else b"")
        whole &= patch is not None
        patches += [] if patch is None else [patch]
        listed.append(f"{verb} {shown}{kind}{' (not shown)' * (patch is None)}")
    if not listed:
        return ""
    if skip_small and whole and len(listed) == 1 and sum(line[0] in "+-" for line in patches[0][2:]) <= SMALL_LINES:
        return ""
    head = [f"{len(listed):,} file{'s' * (len(listed) > 1)} changed", *listed[:_MAX_NAMES], ""]
    # The shortest come first, so that one generated file cannot crowd out the rest.
    return _capped([*head, *(line for patch in sorted(patches, key=len) for line in patch)])


def _kept(store: str, file: _File) -> bytes | None:
    with suppress(FileNotFoundError), open(f"{store}/{file.digest}", "rb") as copy:
        return copy.read()
    return None


def _patch(name: str, old: bytes | None, new: bytes | None) -> list[str] | None:
    if old is None or new is None:
        return None
    before, after = ([line.decode(errors="replace") for line in each.splitlines(True)] for each in (old, new))
    lines = []
    for line in difflib.unified_diff(before, after, f"a/{name}", f"b/{name}"):
        text = line.removesuffix("\n")
        lines.append(text if len(text) <= _MAX_LINE_CHARS else f"{text[:_MAX_LINE_CHARS]} [The line is cut here.]")
        lines += [] if line.endswith(("\n", "\r")) else ["\\ No newline at end of file"]
        if len(lines) > MAX_DIFF_LINES:
            break
    return lines


def _capped(lines: list[str]) -> str:
    room = MAX_DIFF_BYTES
    for count, line in enumerate(lines):
        room -= len(line.encode()) + 1
        if room < 0 or count == MAX_DIFF_LINES:
            return "\n".join([*lines[:count], "[The diff is cut here. Read the files for the rest.]"])
    return "\n".join(lines)
