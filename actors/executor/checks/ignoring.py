"""The rules of `.gitignore` files, for a sandbox that has no Git to ask, such as a slim image.

Patterns come from the workspace and are matched in the executor. `fnmatch` on each part of a path cannot be made to
backtrack for long, as the regular expressions of the libraries for this can.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import translate

from headrace.sandbox_agents.tree.opening import open_below

_MAX_BYTES = 1 << 16
_EXCLUDES = b".git/info/exclude"

_Part = Callable[[str], object] | None
"""None is `**`."""


@dataclass(frozen=True, slots=True)
class _Rule:
    above: tuple[_Part, ...]
    name: Callable[[str], object]
    keeps: bool
    folders_only: bool

    def reaches(self, folders: list[str]) -> bool:
        places = {0}
        for part in self.above:
            if part is None:
                places = set(range(min(places, default=len(folders) + 1), len(folders) + 1))
            else:
                places = {place + 1 for place in places if place < len(folders) and part(folders[place])}
        return len(folders) in places


class IgnoreFiles:
    """A folder is asked about after those above it."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._texts: dict[bytes, bytes] = {}
        self._excludes = self._load(_EXCLUDES)
        self._rules: dict[bytes, list[_Rule]] = {}

    def is_current(self) -> bool:
        return all(self._read(path) == text for path, text in self._texts.items())

    def ignored(self, folder: bytes, names: list[bytes]) -> set[bytes]:
        """The paths of those among a folder's names."""
        parts, prefix = (folder.split(b"/"), folder + b"/") if folder else ([], b"")
        self._rules[folder] = self._load(prefix + b".gitignore") if b".gitignore" in names else []
        above = [(depth, self._rules.get(b"/".join(parts[:depth]), [])) for depth in range(len(parts) + 1)]
        folders = list(map(os.fsdecode, parts))
        rules = [
            rule for depth, each in [(0, self._excludes), *above] for rule in each if rule.reaches(folders[depth:])
        ]

        def ignores(name: str) -> bool:
            for rule in reversed(rules):
                if rule.name(name) and (not rule.folders_only or _is_folder(os.path.join(self._root, *folders, name))):
                    return not rule.keeps
            return False

        return {prefix + name for name in names if ignores(os.fsdecode(name))}

    def _load(self, path: bytes) -> list[_Rule]:
        text = self._texts[path] = self._read(path)
        lines = (re.sub(r"(?<![\\ ]) +\Z", "", os.fsdecode(line)) for line in text.splitlines())
        return [_rule(line) for line in lines if line.strip("/! ") and not line.startswith("#")]

    def _read(self, path: bytes) -> bytes:
        with suppress(OSError), open_below(self._root, path) as file:
            return file.read(_MAX_BYTES).removeprefix(b"\xef\xbb\xbf")
        return b""


def _rule(line: str) -> _Rule:
    pattern = line.removeprefix("!").removesuffix("/")
    *above, name = pattern.removeprefix("/").split("/") if "/" in pattern else ("**", pattern)
    if name == "**":
        above.append("**")
    parts = tuple(None if part == "**" else _matcher(part) for part in above)
    return _Rule(parts, _matcher(name), line.startswith("!"), line.endswith("/"))


def _matcher(part: str) -> Callable[[str], object]:
    glob = re.sub(r"\\(.)", lambda found: f"[{found[1]}]" if found[1] in "*?[" else found[1], part.replace("[^", "[!"))
    return re.compile(translate(glob)).match


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
