"""`[[hooks]]`: what an operator has run around a turn and its tool calls, and what each hook is told."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from headrace.messages.base import Data, Tagged

EventName = Literal[
    "SessionStart",
    "SessionEnd",
    "PreToolUse",
    "PostToolUse",
    "PreFileWrite",
    "PostFileWrite",
    "PreBash",
    "PostBash",
]

MAX_HOOKS = 64
MAX_COMMAND_BYTES = 100_000
MAX_REPLY_BYTES = 64 << 10
PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")
PLACEHOLDERS = {
    "tool_name": "tool_name",
    "tool_args": "tool_args",
    "command": "command",
    "file_path": "file_path",
    "diff": "diff",
    "output": "output_excerpt",
}
"""The field of `Event` that each stands for."""

_Text = Annotated[str, Meta(min_length=1, max_length=MAX_COMMAND_BYTES)]
_Glob = Annotated[str, Meta(min_length=1, max_length=256)]
_MAX_BRACES = 3


class Shell(Tagged, frozen=True, forbid_unknown_fields=True, tag="shell"):
    """A command in the run's sandbox."""

    command: _Text | None = None
    """For bash, in the workspace. The event is on its standard input and in `HEADRACE_*` variables."""
    script: Annotated[str, Meta(pattern=r"(?i)\A[^\x00]+\.(sh|py)\Z")] | None = None
    """In place of `command`: a `.sh` or `.py` file, from the declaring file's folder. It is read at loading."""

    def __post_init__(self) -> None:
        if (self.command is None) == (self.script is None):
            raise ValueError("A shell action needs exactly one of `command` and `script`")


class Http(Tagged, frozen=True, forbid_unknown_fields=True, tag="http"):
    """A POST of the event, from the agent's host."""

    url: _Text
    """May hold `${VAR}`, which the host fills in each time."""
    headers: dict[str, str] = {}
    """Values may hold `${VAR}`, and a credential must."""

    def __post_init__(self) -> None:
        if not self.url.lower().startswith(("http://", "https://", "${")):
            raise ValueError("`url` must start with http:// or https://")


class LlmPrompt(Tagged, frozen=True, forbid_unknown_fields=True, tag="llm_prompt"):
    """A question to a model, which allows or blocks."""

    prompt: _Text
    """May hold `{{tool_name}}`, `{{tool_args}}`, `{{command}}`, `{{file_path}}`, `{{diff}}` and `{{output}}`."""
    model: str | None = None
    """By default, the agent's."""

    def __post_init__(self) -> None:
        for name in PLACEHOLDER.findall(self.prompt):
            if name not in PLACEHOLDERS:
                raise ValueError(f"`prompt` has the placeholder {name!r}. There are only: {', '.join(PLACEHOLDERS)}")


class Matcher(Data, frozen=True, forbid_unknown_fields=True):
    """Which calls a hook is for. All that is given must match."""

    tool: _Glob | None = None
    """A glob for the tool's name."""
    path: _Glob | None = None
    """A glob for the path of a built-in file tool, from the workspace's top or absolute."""

    def __post_init__(self) -> None:
        if self.path and (self.path.startswith(("~", "!")) or ".." in self.path.split("/")):
            raise ValueError("`path` cannot start with `~` or `!`, or hold `..`. Write it from the workspace's top")
        if any(glob and glob.count("{") > _MAX_BRACES for glob in (self.tool, self.path)):
            raise ValueError(f"A glob can have at most {_MAX_BRACES} pairs of braces. Split the hook")


class Hook(Data, frozen=True, forbid_unknown_fields=True):
    """`[[hooks]]`"""

    name: Annotated[str, Meta(min_length=1, max_length=100)]
    """A project's hook replaces the global one of the same name."""
    event: EventName | None = None
    """When it fires. Needed unless the hook is disabled."""
    action: Shell | Http | LlmPrompt | None = None
    """What it does, by `type`: `shell`, `http` or `llm_prompt`. Needed unless the hook is disabled."""
    matcher: Matcher = Matcher()
    """By default, every call of the event."""
    timeout_secs: Annotated[float, Meta(gt=0, le=3600)] = 30
    """After this it is stopped, and has failed."""
    blocking: bool = False
    """Whether it can veto or modify a call. Only on the events that start with `Pre`."""
    on_failure: Literal["warn", "block"] = "warn"
    """With `block`, a blocking hook that crashes, hangs or answers nonsense vetoes the call."""
    enabled: bool = True
    """`false` turns it off, and with it a global hook of the same name."""

    def __post_init__(self) -> None:
        if self.enabled and not (self.event and self.action):
            raise ValueError(f"The hook {self.name} needs `{'action' if self.event else 'event'}`. Add it")
        if self.enabled and self.on_failure == "block" and not self.vetoes:
            raise ValueError(
                f'The hook {self.name} has `on_failure = "block"`, which needs `blocking = true` and an event that '
                "starts with Pre. Change one of them"
            )

    @property
    def vetoes(self) -> bool:
        return self.blocking and str(self.event).startswith("Pre")


class Event(Struct, frozen=True):
    """What a hook is told. Every field is always in the JSON."""

    event: EventName
    session_id: str
    """The run's id."""
    cwd: str | None = None
    tool_name: str | None = None
    file_path: str | None = None
    tool_args: dict[str, Any] | None = None
    command: str | None = None
    exit_code: int | None = None
    output_excerpt: str | None = None
    diff: str | None = None
