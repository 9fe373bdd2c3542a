"""What an author wrote about one agent, read and not yet checked."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headrace.agent import files, seed
from headrace.agent.code import Package
from headrace.agent.definition import Agent
from headrace.agent.skills import LoadedSkills, load_skills
from headrace.errors import SetupError


@dataclass(frozen=True, slots=True)
class Source:
    agent: Agent
    folder: Path | None = None
    toml: dict[str, Any] = field(default_factory=dict)
    instructions: str | None = None
    tools: tuple[Callable[..., Any], ...] = ()
    """Those found in folders."""
    listing: tuple[str, ...] = ()
    """The Python files, each with its hash."""
    seed: bytes | None = None
    skills: LoadedSkills = field(default_factory=LoadedSkills)
    children: tuple[Path, ...] = ()


def read_folder(folder: Path) -> Source:
    """This imports the folder's code."""
    folder = files.checked_folder(folder)
    toml = files.read_toml(folder)
    package = Package(folder)
    agent = package.agent()
    instructions = None
    if path := files.find(folder, files.INSTRUCTIONS):
        if agent.instructions is not None:
            raise SetupError(f"{folder} has both {files.INSTRUCTIONS} and `instructions` in {files.CODE}. Keep one.")
        instructions = files.read_text(path)

    own, context, bundled, children = (files.find_folder(folder, n) for n in ("tools", "context", "skills", "agents"))
    tools = package.tools(own) if own else []
    listing = package.listing()
    skills = load_skills(bundled) if bundled else LoadedSkills()
    for path in skills.tool_folders:
        package = Package(path)
        tools += package.tools(path)
        listing += package.listing()
    entries = sorted(children.iterdir()) if children else []
    return Source(
        agent,
        folder,
        toml,
        instructions,
        tuple(tools),
        tuple(listing),
        seed.pack(context.resolve()) if context else None,
        skills,
        tuple(path for path in entries if path.is_dir() and not path.name.startswith((".", "_"))),
    )
