"""What a file tool would do, without doing it: where its path leads, and its diff."""

import os
from contextlib import suppress
from difflib import unified_diff
from itertools import islice

import msgspec

from headrace.sandbox_agents import files
from headrace.sandbox_agents.paths import links_on_the_way, within
from headrace.sandbox_agents.wire import Done, Edit, FileAction, Found, Write

MAX_DIFF_LINES = 2000
MAX_DIFF_BYTES = 128 << 10
_CUT = b"\n[The diff is cut here.]\n"


def preview(action: FileAction, workspace: str) -> Done:
    found = Found()
    if action.path and "\0" not in action.path:
        paths = _spellings(os.path.join(workspace, action.path), workspace)
        found = Found(paths, _diff(action, paths[0]) if isinstance(action, Write | Edit) else None)
    return Done(msgspec.json.encode(found).decode())


def _spellings(path: str, workspace: str) -> tuple[str, ...]:
    """Where it leads, how it reads, and each link on the way. Those in the workspace are relative."""
    paths = (os.path.realpath(path), os.path.normpath("/" + path.lstrip("/")), *links_on_the_way(path))
    shown = (os.path.relpath(each, workspace) if within(each, [workspace]) else each for each in paths)
    return tuple(dict.fromkeys(os.fsencode(each).decode(errors="replace") for each in shown))


def _diff(action: Write | Edit, name: str) -> str | None:
    """None for an edit that will fail."""
    old = b""
    with suppress(OSError, files.ToolError):
        old = files.content_of(action.path)
    try:
        new = action.content.encode() if isinstance(action, Write) else files.edited(action)[0]
    except (OSError, files.ToolError):
        return None
    before, after = (content.decode(errors="replace").splitlines(keepends=True) for content in (old, new))
    lines = list(islice(unified_diff(before, after, f"a/{name}", f"b/{name}"), MAX_DIFF_LINES + 1))
    text = "".join(line if line.endswith("\n") else f"{line}\n" for line in lines[:MAX_DIFF_LINES]).encode()
    is_cut = len(lines) > MAX_DIFF_LINES or len(text) > MAX_DIFF_BYTES
    return (text[:MAX_DIFF_BYTES] + _CUT * is_cut).decode(errors="ignore")
