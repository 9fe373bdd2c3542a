"""Which hooks are for which tool call."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from posixpath import join

from headrace.messages.entries import Located
from headrace.messages.hooks import Hook

WRITING_TOOLS = ("write_file", "edit_file")
FILE_TOOLS = (*WRITING_TOOLS, "read_file", "list_files")

_BRACES = re.compile(r"\{([^{}]*)\}")


def for_tool(hooks: Iterable[Hook], tool: str) -> list[Hook]:
    """Those that may fire for a call, before its path is known. The events for all tools come first."""
    own = "Bash" if tool == "bash" else "FileWrite" if tool in WRITING_TOOLS else None
    return [
        hook
        for kind in ("ToolUse", own)
        for hook in hooks
        if kind and hook.enabled and hook.event in (f"Pre{kind}", f"Post{kind}")
        if (hook.matcher.path is None or tool in FILE_TOOLS) and _names(hook.matcher.tool or "*", tool)
    ]


def covers(glob: str | None, file: Located | None) -> bool:
    """Whether the path matches, as it is written or as its links lead."""
    if glob is None or file is None:
        return glob is None
    return any(
        _fits(_segments(each), (join(file.workspace, path) if each.startswith("/") else path).split("/"))
        for each in _alternatives(glob)
        for path in file.paths
    )


def _names(glob: str, tool: str) -> bool:
    dotted = tool.replace("__", ".", 2) if tool.startswith("mcp__") else tool
    return any(fnmatchcase(name.lower(), each) for each in _alternatives(glob.lower()) for name in (tool, dotted))


def _alternatives(glob: str) -> Iterator[str]:
    if braces := _BRACES.search(glob):
        for choice in braces[1].split(","):
            yield from _alternatives(glob[: braces.start()] + choice + glob[braces.end() :])
    else:
        yield glob


def _segments(glob: str) -> list[str]:
    """A bare name stands for that name in any folder."""
    names = [name for name in glob.split("/") if name not in ("", ".")]
    return ["", *names] if glob.startswith("/") else names if "/" in glob.rstrip("/") else ["**", *names]


def _fits(segments: list[str], names: list[str]) -> bool:
    """What matches a folder matches all that is in it."""
    reached = {0}
    for segment in segments:
        if segment == "**":
            reached = set(range(min(reached), len(names) + 1))
        elif not (reached := {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], segment)}):
            return False
    return True
