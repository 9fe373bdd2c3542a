"""Which hooks are for which tool call."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from posixpath import join

from headrace.messages.entries import Located
from headrace.messages.hooks import Hook
from headrace.messages.mcp import McpCall, prefix, undotted

WRITING_TOOLS = ("write_file", "edit_file")
FILE_TOOLS = (*WRITING_TOOLS, "read_file", "list_files")

_BRACES = re.compile(r"\{([^{}]*)\}")


def for_tool(hooks: Iterable[Hook], tool: str, mcp: McpCall | None = None) -> list[Hook]:
    """Those that may fire for a call, before its path is known. The events for all tools come first."""
    own = "Bash" if tool == "bash" else "FileWrite" if tool in WRITING_TOOLS else None
    return [
        hook
        for kind in ("ToolUse", own)
        for hook in hooks
        if kind and hook.enabled and hook.event in (f"Pre{kind}", f"Post{kind}")
        if (hook.matcher.path is None or tool in FILE_TOOLS) and _names(hook.matcher.tool or "*", tool, mcp)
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


def spellings(glob: str) -> list[str]:
    """The globs without braces that one for tools stands for, in lower case."""
    return list(_alternatives(glob.lower()))


def only_for(hook: Hook, server: str) -> bool:
    """Whether its matcher can name nothing but tools of this MCP server."""
    return all(undotted(each).startswith(prefix(server).lower()) for each in spellings(hook.matcher.tool or "*"))


def _names(glob: str, tool: str, mcp: McpCall | None) -> bool:
    """A server's own name for a tool counts too, since the one that is offered may have been changed."""
    names = [tool, tool.replace("__", ".", 2)] if tool.startswith("mcp__") else [tool]
    names += [f"{prefix(mcp.server)}{mcp.tool}", f"mcp.{mcp.server}.{mcp.tool}"] if mcp else []
    return any(fnmatchcase(name.lower(), each) for each in spellings(glob) for name in names)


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
