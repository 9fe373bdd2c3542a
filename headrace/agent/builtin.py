"""The tools that every agent has, and the agent that runs when no folder is named."""

from typing import Annotated

from msgspec import Meta

from headrace.agent.tools import parameters_schema
from headrace.messages.revision import Route, ToolSpec
from headrace.run.builtins import HUMAN_TOOLS, SKILL_TOOLS, Delegate
from headrace.run.builtins import Arguments as Arguments

GENERAL_NAME = "general"
GENERAL_INSTRUCTIONS = """\
You carry out tasks in a workspace, with nobody watching. Look before you change anything, make the \
smallest change that does the job, and check your work by running it. End with a short account of what \
you did and of anything that you could not do."""

_Path = Annotated[str, Meta(description="Relative to the workspace.")]
_Lines = Annotated[int, Meta(ge=1, le=1_000_000_000)]


class Bash(Arguments, frozen=True):
    """Run a bash command in the workspace. Returns its output, and its exit status unless that is 0.

    Each call is a new shell with no input. A job started with `&` lives on for later calls; send its output to a
    file. Of long output you get the start and the end. By default there is no network but the sandbox's localhost.
    """

    command: str
    timeout_secs: Annotated[float, Meta(gt=0, description="When to stop the command.")] | None = None


class ReadFile(Arguments, frozen=True):
    """Read a text file. A long one comes in parts."""

    path: _Path
    first_line: _Lines = 1
    max_lines: _Lines | None = None


class WriteFile(Arguments, frozen=True):
    """Create or replace a text file, and the folders above it."""

    path: _Path
    content: str


class EditFile(Arguments, frozen=True):
    """Replace `old` with `new` in a text file. `old` must occur exactly once."""

    path: _Path
    old: str
    new: str


class ListFiles(Arguments, frozen=True):
    """List the files in and below a folder. Folders such as .git and node_modules are not entered."""

    path: _Path = "."


SANDBOX_TOOLS: dict[str, type[Arguments]] = {
    "bash": Bash,
    "read_file": ReadFile,
    "write_file": WriteFile,
    "edit_file": EditFile,
    "list_files": ListFiles,
}


def spec(name: str, arguments: type[Arguments], route: Route) -> ToolSpec:
    return ToolSpec(name, " ".join(str(arguments.__doc__).split()), parameters_schema(arguments), route)


def sandbox_tool_specs() -> list[ToolSpec]:
    reading = Route("executor", reads_only=True, replay_safe=True, rated=True)
    changing = Route("executor", risk="destructive", rated=True)
    return [
        spec(name, kind, reading if kind in (ReadFile, ListFiles) else changing) for name, kind in SANDBOX_TOOLS.items()
    ]


def human_tool_specs() -> list[ToolSpec]:
    """Neighbouring questions are asked together."""
    return [
        spec(name, kind, Route("builtin", name == "ask_human", risk="read_only")) for name, kind in HUMAN_TOOLS.items()
    ]


def skill_tool_specs() -> list[ToolSpec]:
    return [spec(name, kind, Route("builtin", risk="read_only")) for name, kind in SKILL_TOOLS.items()]


def child_spec(name: str, description: str) -> ToolSpec:
    description = description or f"Hand a task to the agent {name}, and get its answer."
    return ToolSpec(name, description, parameters_schema(Delegate), Route("agent", reads_only=True, risk="read_only"))
