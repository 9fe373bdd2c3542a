"""How much it matters where a call reads or writes. Paths are judged by their text."""

from dataclasses import dataclass
from posixpath import join, normpath

from headrace.actors.executor.risk.shell import Word
from headrace.messages.autonomy import Rating
from headrace.sandbox_agents.paths import within

HARMLESS = Rating("read_only", "it only reads")

_DEVICES = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")
_RUN_BY_OTHERS = frozenset({".git", ".venv", "venv", "node_modules"})
"""What is written below these can turn a harmless command into any other."""


@dataclass(frozen=True, slots=True)
class Place:
    workspace: str
    confined: bool

    def reading(self, path: Word) -> Rating:
        if path.text.startswith(("/dev/tcp/", "/dev/udp/")):
            return Rating("high", "it uses the network")
        if self.confined or path.text in _DEVICES or self._inside(path):
            return HARMLESS
        return Rating("high", "it may read outside the workspace, with no sandbox")

    def writing(self, path: Word) -> Rating:
        if path.text in _DEVICES:
            return HARMLESS
        if not (self._inside(path) or (self.confined and within(normpath(path.text), ["/tmp"]) and path.known)):
            return Rating("high" if self.confined else "destructive", "it may write outside the workspace")
        if path.glob:
            return Rating("high", "it changes files that it does not name")
        for folder in sorted(_RUN_BY_OTHERS.intersection(path.text.removeprefix(self.workspace).lower().split("/"))):
            return Rating("high", f"it writes in {folder}")
        return Rating("low", "it writes a file")

    def _inside(self, path: Word) -> bool:
        if not path.known or path.text.startswith("~") or ".." in path.text.split("/"):
            return False
        hides_parent = path.glob and any(part.startswith(".") and part != "." for part in path.text.split("/")[:-1])
        return not hides_parent and within(normpath(join(self.workspace, path.text)), [self.workspace])
