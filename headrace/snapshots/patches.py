"""How one file differs between two snapshots, in the form that `git apply` takes."""

import re
from collections.abc import Mapping
from difflib import unified_diff

from headrace.snapshots.layers import Content, Symlink

MAX_FILE_BYTES = 1 << 20

Side = Content | Symlink | None

_NEEDS_QUOTES = re.compile(rb'[^ -~]|["\\]')
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def differ(old: Side, new: Side) -> bool:
    if isinstance(old, Content) and isinstance(new, Content):
        return (old.digest, _mode(old)) != (new.digest, _mode(new))
    return old != new


def patch(path: bytes, old: Side, new: Side, contents: Mapping[bytes, bytes]) -> str:
    """`contents` has files by their hash. One that it lacks counts as too large."""
    if old and new and type(old) is not type(new):
        return patch(path, old, None, contents) + patch(path, None, new, contents)
    a, b = _quoted(b"a/" + path), _quoted(b"b/" + path)
    head = f"diff --git {a} {b}\n"
    if not (old and new):
        head += f"new file mode {_mode(new)}\n" if new else f"deleted file mode {_mode(old)}\n"
    elif _mode(old) != _mode(new):
        head += f"old mode {_mode(old)}\nnew mode {_mode(new)}\n"
    if isinstance(old, Content) and isinstance(new, Content) and old.digest == new.digest:
        return head
    a, b = a if old else "/dev/null", b if new else "/dev/null"
    before, after = _lines(old, contents), _lines(new, contents)
    if before is None or after is None:
        return f"{head}Binary files {a} and {b} differ\n"
    # Git ends a name that has a space with a tab.
    lines = unified_diff(before, after, a + "\t" * (" " in a), b + "\t" * (" " in b))
    return head + "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _lines(side: Side, contents: Mapping[bytes, bytes]) -> list[str] | None:
    data = contents.get(side.digest) if isinstance(side, Content) else side.target if side else b""
    if data is None or len(data) > MAX_FILE_BYTES or b"\0" in data:
        return None
    try:
        return _LINE.findall(data.decode())
    except UnicodeError:
        return None


def _mode(side: Side) -> str:
    return ("100755" if side.mode & 0o100 else "100644") if isinstance(side, Content) else "120000"


def _quoted(path: bytes) -> str:
    escaped = _NEEDS_QUOTES.sub(lambda match: b"\\%03o" % ord(match[0]), path).decode()
    return f'"{escaped}"' if "\\" in escaped else escaped
