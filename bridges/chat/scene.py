"""What the parts of one bridge share."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from headrace.bridges.chat.platform import Place, Platform
from headrace.bridges.chat.progress import Progress
from headrace.bridges.chat.records import Memo, Records, moved_key
from headrace.client import Client
from headrace.messages.bridges import Chat


@dataclass(frozen=True, slots=True)
class Scene:
    client: Client
    platform: Platform
    settings: Chat
    agent: str | None
    """Who answers where no route matches."""
    records: Records
    progress: Progress

    @property
    def task_prefix(self) -> str:
        """What the id of a task starts with if it came from this bridge's own events."""
        return f"{self.platform.name}-event-"

    async def home(self, place: Place) -> Place:
        """A channel that was given a new id is remembered under its first."""
        moved = await self.records.get(moved_key(place.channel), Memo) if self.platform.channels_move else None
        return Place(moved.text, place.thread) if moved else place


def matches(pattern: str, names: Iterable[str]) -> bool:
    return any(fnmatchcase(name.casefold(), pattern.strip().casefold()) for name in names)
