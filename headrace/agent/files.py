"""Reading the text files in an agent's folder."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec

from headrace.config import layers, project
from headrace.config.project import CODE as CODE
from headrace.config.project import CONFIG as CONFIG
from headrace.config.project import INSTRUCTIONS as INSTRUCTIONS
from headrace.config.sifting import explain
from headrace.config.text import find as find
from headrace.config.text import find_folder as find_folder
from headrace.config.text import read_text as read_text
from headrace.errors import SetupError
from headrace.messages.config import Config

UNNAMED = "agent"


def checked_folder(folder: Path) -> Path:
    if not folder.is_dir():
        raise SetupError(f"There is no folder {folder}. Correct --agent, or make one with `headrace init`.")
    if not project.marks(folder):
        raise not_an_agent(folder)
    return folder.resolve()


def not_an_agent(folder: Path) -> SetupError:
    return SetupError(f"{folder} is not an agent: it has no {INSTRUCTIONS}. Add that file.")


def is_agent(folder: Path, own: layers.Layers) -> bool:
    """A workflow needs no instructions. Any other project without them configures the built-in agent."""
    return project.has_own_agent(folder) or bool(own.project.table.keys() & {"pipeline", "parallel"})


def agent_name(folder: Path | None, config: Config) -> str:
    """By default the folder's name."""
    return config.name or as_name(folder.name if folder else "") or UNNAMED


def as_name(text: str) -> str:
    """As much of it as a subject can hold."""
    return re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-_")[:64]


def as_config(table: dict[str, Any]) -> Config:
    try:
        return msgspec.convert(table, Config)
    except msgspec.ValidationError as error:
        unknown = re.search(r"unknown field `(.*?)`", str(error))
        raise SetupError(f"{explain(error)}.{spelling(unknown[1]) if unknown else ''}") from None


def spelling(unknown: str, also: Iterable[str] = ()) -> str:
    """Advice about a key that is not known where it stands. `also` are further keys that would be."""
    _, sections = msgspec.json.schema_components([Config])
    keys = {key for section in sections.values() for key in section.get("properties", ())}
    close = get_close_matches(unknown.lower(), sorted(keys.union(also)), 1)
    if close == [unknown]:
        return " That key belongs in another section."
    return f" Did you mean `{close[0]}`?" if close else " Remove it."
