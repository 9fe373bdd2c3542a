"""Agents, skills, memory and AGENTS.md, from the folders that other tools share and from the home folder."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from headrace.agent import skills
from headrace.agent.front_matter import split_front_matter
from headrace.agent.sheets import Sheet, read_sheet
from headrace.bus.embedded.home import home
from headrace.config import project
from headrace.config.diagnostics import Diagnostic, about
from headrace.config.text import find, find_folder, read_text
from headrace.errors import SetupError

MAX_AGENTS = 64
MAX_GUIDE_CHARS = 64_000
MAX_MEMORY_CHARS = 16_000

BUILT_IN_SKILLS = Path(__file__).with_name("builtin_skills")
_NOTES = "# Notes from earlier work\n\nThey may be out of date."

T = TypeVar("T")


@dataclass(slots=True)
class Resources:
    """With `shared`, those of the home folder count too."""

    folder: Path | None
    shared: bool
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def skills(self, own: Iterable[skills.Found], *, built_in: bool) -> list[skills.Found]:
        """Those that the agent's own do not shadow."""
        taken = {each.skill.name.casefold() for each in own}
        folders = [*self._folders("skills"), *[BUILT_IN_SKILLS] * built_in]
        room = skills.MAX_SKILLS - len(taken)
        return self._gather(folders, skills.read_skill, lambda found: found.skill.name, taken, room)

    def agents(self) -> list[Sheet]:
        """One that is not enabled still shadows the others of its name."""
        sheets = self._gather(self._folders("agents"), read_sheet, lambda sheet: sheet.name, set(), MAX_AGENTS)
        return [sheet for sheet in sheets if sheet.enabled]

    def briefing(self) -> list[str]:
        """What follows the agent's instructions: each AGENTS.md, the project's last, and then the memories."""
        parts = []
        for root in dict.fromkeys([*[home()] * self.shared, *filter(None, [self.folder])]):
            try:
                path = find(root, project.GUIDE) if root.is_dir() else None
                if path and (text := read_text(path).strip()):
                    parts.append(f"# AGENTS.md\n\n{self._within(path, text, MAX_GUIDE_CHARS)}")
            except SetupError as error:
                self.diagnostics.append(about(root / "AGENTS.md", error))
        notes, room = [], MAX_MEMORY_CHARS
        for path, text in self._gather(self._folders("memory"), _read_note, lambda note: note[0].stem, set(), room):
            if note := self._within(path, f"## {path.stem}\n\n{text}", room):
                notes.append(note)
                room -= len(note)
        return [*parts, _NOTES, *notes] if notes else parts

    def _within(self, path: Path, text: str, room: int) -> str:
        if len(text) > room:
            message = f"The prompt has room for only {room:,} of its {len(text):,} characters. Shorten it."
            self.diagnostics.append(Diagnostic("warning", str(path), "", message))
        return text[:room]

    def _folders(self, kind: str) -> Iterator[Path]:
        """The one that shadows the others comes first."""
        names = project.RESOURCE_FOLDERS[:1] if kind == "memory" else project.RESOURCE_FOLDERS
        roots = [find(self.folder, name) for name in names] if self.folder else []
        for root in dict.fromkeys([*roots, *[home()] * self.shared]):
            try:
                if root and root.is_dir() and (found := find_folder(root, kind)):
                    yield found
            except SetupError as error:
                self.diagnostics.append(about(root, error))

    def _gather(
        self,
        folders: Iterable[Path],
        read: Callable[[Path], T | None],
        name_of: Callable[[T], str],
        taken: set[str],
        room: int,
    ) -> list[T]:
        folders = list(folders)
        try:
            lists = filter(None, (find(folder, ".disabled") for folder in folders))
            disabled = {line.strip().casefold() for path in lists for line in read_text(path).splitlines()}
        except SetupError as error:
            message = f"{error} Until then, each resource of its kind counts as disabled."
            self.diagnostics.append(Diagnostic("error", "", "", message))
            return []
        found: list[T] = []
        for entry in (entry for folder in folders for entry in sorted(folder.iterdir())):
            if entry.name.startswith((".", "_")) or disabled & {entry.name.casefold(), entry.stem.casefold()}:
                continue
            try:
                resource = read(entry)
                if resource is None or (name := name_of(resource).casefold()) in taken or name in disabled:
                    continue
                if len(found) >= room:
                    raise SetupError(f"There is room for only {room} of its kind. List some in `.disabled`.")
            except SetupError as error:
                self.diagnostics.append(about(entry, error))
            except OSError as error:
                self.diagnostics.append(Diagnostic("error", str(entry), "", f"It cannot be read: {error.strerror}."))
            else:
                taken.add(name)
                found.append(resource)
        return found


def _read_note(path: Path) -> tuple[Path, str] | None:
    text = split_front_matter(path)[1] if path.suffix.lower() == ".md" else ""
    return (path, text) if text else None
