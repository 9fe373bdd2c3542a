"""The file tools. They run inside the sandbox, so the kernel decides what they reach, as it does for commands."""

import codecs
import errno
import os
import stat
from collections import deque
from contextlib import suppress
from typing import BinaryIO

from headrace.sandbox_agents.wire import CHUNK_BYTES, Done, Edit, FileAction, List, Read, Write

MAX_EDIT_BYTES = 16 << 20
NOT_ENTERED = frozenset(
    {".git", ".hg", ".venv", "venv", "node_modules", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
_DENIED = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)


class ToolError(Exception):
    """Something that the model can mend."""


def perform(action: FileAction, max_bytes: int) -> Done:
    try:
        if not action.path or "\0" in action.path:
            raise ToolError("a path cannot be empty or hold a NUL character")
        match action:
            case Read():
                return Done(_read(action, max_bytes))
            case Write():
                content = action.content.encode()
                _replace(action.path, content)
                return Done(f"Wrote {len(content):,} bytes to {action.path}.")
            case Edit():
                return Done(_edit(action))
            case List():
                return Done(_list(action.path, max_bytes))
    except ToolError as error:
        cause = str(error)
    except OSError as error:
        cause = f"{error.strerror}"
        if error.errno in _DENIED:
            cause += ". The file's mode or the sandbox does not allow it"
    return Done(f"Cannot {type(action).__name__.lower()} {action.path[:500]!r}: {cause}.", True)


def _open(path: str) -> BinaryIO:
    """Without blocking, which a named pipe would do."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    _require_regular(os.fstat(fd).st_mode)
    return open(fd, "rb")


def _require_regular(mode: int) -> None:
    if not stat.S_ISREG(mode):
        raise ToolError("it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file")


def _skip_line(file: BinaryIO) -> bool:
    piece = first = file.readline(CHUNK_BYTES)
    while piece and not piece.endswith(b"\n"):
        piece = file.readline(CHUNK_BYTES)
    return bool(first)


def _read(action: Read, max_bytes: int) -> str:
    with _open(action.path) as file:
        for skipped in range(action.first_line - 1):
            if not _skip_line(file):
                raise ToolError(f"it has only {skipped:,} lines")
        data = file.read(max_bytes + 1)
    if b"\0" in data:
        raise ToolError("it is not text. Look at it with a command")
    if not data:
        return "[The file is empty.]" if action.first_line == 1 else "[The file ends before that line.]"
    *whole, rest = data[:max_bytes].split(b"\n")
    lines = [line + b"\n" for line in whole] + ([rest] if rest and len(data) <= max_bytes else [])
    if not lines:
        return f"{_text(rest)}\n[Line {action.first_line} is cut at {max_bytes:,} bytes. Read on with a command.]"
    shown = b"".join(lines := lines[: action.max_lines])
    more = f"[More follows. Read on with first_line = {action.first_line + len(lines)}.]"
    return _text(shown) + (more if len(shown) < len(data) else "")


def _text(data: bytes) -> str:
    return data.removeprefix(codecs.BOM_UTF8).decode(errors="replace")


def content_of(path: str) -> bytes:
    with _open(path) as file:
        content = file.read(MAX_EDIT_BYTES + 1)
    if len(content) > MAX_EDIT_BYTES:
        raise ToolError(f"it is over {MAX_EDIT_BYTES >> 20} MiB. Change it with a command")
    return content


def _edit(action: Edit) -> str:
    content, line = edited(action)
    _replace(action.path, content)
    return f"Edited {action.path} at line {line}."


def edited(action: Edit) -> tuple[bytes, int]:
    """The new content, and the line of the change.

    Bytes are matched and all others kept, so a BOM, line endings and text in another encoding survive.
    """
    if not action.old:
        raise ToolError("`old` is empty. To make a file, use write_file")
    content = content_of(action.path)
    old, new = action.old.encode(), action.new.encode()
    only_crlf = 0 < content.count(b"\r\n") == content.count(b"\n")
    if only_crlf or old not in content:
        old, new = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for text in (old, new))
    start = content.find(old)
    if start < 0:
        raise ToolError("`old` does not occur in it. Read the file, and copy the text exactly")
    if content.find(old, start + 1) >= 0:
        raise ToolError(f"`old` occurs {max(2, content.count(old))} times. Add lines around it to make it unique")
    return content[:start] + new + content[start + len(old) :], content.count(b"\n", 0, start) + 1


def _replace(path: str, content: bytes) -> None:
    """The file has its old content or its new one, whenever this process dies."""
    if path.endswith("/"):
        raise ToolError("that names a folder")
    path = os.path.realpath(path)
    folder = os.path.dirname(path)
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        mode = 0o666
        os.makedirs(folder, exist_ok=True)
    else:
        _require_regular(mode)
        os.close(os.open(path, os.O_WRONLY))  # A rename would replace a file that is read-only.
        os.umask(0)
    draft = f"{folder}/.headrace-{os.urandom(6).hex()}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.rename(draft, path)
    except OSError:
        with suppress(OSError):
            os.unlink(draft)
        raise


def _list(root: str, max_bytes: int) -> str:
    """Level by level, so that a listing that is cut still shows the top of the tree."""
    names: list[str] = []
    folders, room = deque([root]), max_bytes
    while folders and room >= 0:
        folder = folders.popleft()
        try:
            with os.scandir(folder) as found:
                entries = sorted(found, key=lambda entry: entry.name)
        except OSError:
            if folder is root:
                raise
            continue
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            name = os.fsencode(os.path.normpath(entry.path)) + b"/" * is_folder
            room -= len(name) + 1
            if room < 0:
                break
            names.append(_text(name).replace("\n", "\\n"))
            if is_folder and entry.name not in NOT_ENTERED:
                folders.append(entry.path)
    cut = ["[There is more. List a folder further down.]"] if room < 0 else []
    return "\n".join(sorted(names) + cut) or "[The folder is empty.]"
