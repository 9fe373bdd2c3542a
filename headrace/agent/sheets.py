"""A child agent in one Markdown file, which may have been written for another tool."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from headrace.agent.definition import Agent
from headrace.agent.files import as_name
from headrace.agent.front_matter import split_front_matter
from headrace.agent.tools import Tool
from headrace.config.diagnostics import Diagnostic, closest
from headrace.config.variables import OFF, ON
from headrace.errors import SetupError
from headrace.messages.config import Config
from headrace.messages.revision import ToolSpec

_READING = ("read_file", "list_files")
_OTHER_NAMES = {
    "read": ("read_file",),
    "ls": ("list_files",),
    "glob": ("list_files",),
    "grep": _READING,
    "write": ("write_file",),
    "edit": ("edit_file",),
    "multiedit": ("edit_file",),
    "shell": ("bash",),
    "websearch": ("web_search",),
    "askuserquestion": ("ask_human",),
}
_PASSED_ON = (*_READING, "bash", "write_file", "edit_file", "web_search", "ask_human", "request_approval")
_DENYING = ("disallowedtools", "deniedtools")
_TOOL = re.compile(r"[^\s,()\[\]\"']+(?:\([^)]*\))?")


@dataclass(frozen=True, slots=True)
class Sheet:
    path: Path
    name: str
    description: str
    instructions: str
    tools: tuple[str, ...]
    denied: tuple[str, ...]
    model: str
    enabled: bool


def read_sheet(path: Path) -> Sheet | None:
    if path.suffix.lower() != ".md" or path.stem.lower() == "readme":
        return None
    fields, body = split_front_matter(path)

    def text(key: str) -> str:
        if not isinstance(value := fields.get(key) or "", str):
            raise SetupError(f"{path}: `{key}` must be text. Put it in quotes.")
        return " ".join(value.split())

    def names(key: str) -> tuple[str, ...]:
        given = fields.get(key) or []
        if isinstance(given, dict):
            given = [name for name, wanted in given.items() if str(wanted).lower() == "true"]
        return tuple(_TOOL.findall(", ".join(map(str, given)) if isinstance(given, list) else str(given)))

    name = as_name(text("name") or path.stem)
    if not (name and body):
        raise SetupError(f"{path}: an agent needs a name in Latin letters, and instructions below its front matter.")
    tools = _READING if fields.get("tools", "") == "" else names("tools")
    denials = [key for key in fields if not key.startswith("allow") and closest(key, _DENYING, 0.8)]
    denied = tuple(tool for key in denials for tool in names(key))
    if (enabled := text("enabled").lower() or "true") not in (*ON, *OFF):
        raise SetupError(f"{path}: `enabled` must be true or false.")
    return Sheet(path, name, text("description"), body, tools, denied, text("model"), enabled in ON)


def as_agent(
    sheet: Sheet, parent: Config, offered: Collection[str], own: Mapping[str, Tool]
) -> tuple[Agent, list[Diagnostic]]:
    """It gets no tool that its parent is not `offered`. A model's name that only another tool knows is dropped."""
    allowed = offered if parent.active_tools is None else parent.active_tools
    usable = [name for name in (*_PASSED_ON, *own) if name in offered and name in allowed]

    def meant(written: str) -> list[str]:
        if written in usable:
            return [written]
        return [name for name in _OTHER_NAMES.get(written.lower(), (written.lower(),)) if name in usable]

    denied = {name for written in sheet.denied for name in meant(written.partition("(")[0])}
    active = tuple(dict.fromkeys(name for written in sheet.tools for name in meant(written) if name not in denied))
    diagnostics = []
    if lacking := [written for written in sheet.tools if not meant(written)]:
        message = f"It goes without {', '.join(lacking)}, which its parent cannot pass on."
        close = closest(lacking[0], usable, 0.8)
        diagnostics.append(Diagnostic("warning", str(sheet.path), "tools", message, "tools", close))
    keywords = {
        "name": sheet.name,
        "description": sheet.description,
        "instructions": sheet.instructions,
        "active_tools": active,
        "tools": [own[name].function for name in active if name in own],
        "model": sheet.model if "/" in sheet.model or sheet.model in parent.models else None,
        "web_search": parent.web_search if "web_search" in active else None,
    }
    return Agent(**keywords), diagnostics  # type: ignore[arg-type]


def only_reads(agent: Agent) -> bool:
    return set(agent.active_tools or ()) <= set(_READING)


def in_same_workspace(spec: ToolSpec, reads_only: bool) -> ToolSpec:
    """Such a child has no files of its own. If it can change its parent's, its calls go one at a time."""
    return structs.replace(spec, route=structs.replace(spec.route, reads_only=reads_only, shares_workspace=True))
