"""The files that a check is taken to depend on, kept up to date from the workspace's hash tree."""

import asyncio
import os
import re
from dataclasses import dataclass
from fnmatch import translate

from headrace.actors.executor.checks.git import GitState, ask_git
from headrace.actors.executor.checks.ignoring import IgnoreFiles
from headrace.actors.executor.checks.scripts import UnboundError
from headrace.actors.executor.hooks import Perform
from headrace.sandbox_agents.tree import kinds
from headrace.sandbox_agents.tree.nodes import Folder, differences, essence, portable
from headrace.sandbox_agents.tree.scanning import Stamps, TooLargeError, Tree, backdated, written
from headrace.store.manifests import Listing, differing, identity


@dataclass(frozen=True, slots=True)
class Files:
    main: Listing
    """Tracked files, and untracked source and configuration."""
    others: Listing
    identities: tuple[str, str]

    def whole(self) -> Listing:
        return self.main | self.others

    def differing(self, other: "Files") -> list[bytes]:
        return [] if self.identities == other.identities else differing(self.whole(), other.whole())


@dataclass(frozen=True, slots=True)
class Sight:
    files: Files
    git: GitState
    stamps: Stamps
    backdated: frozenset[bytes]
    """Inputs that were replaced and have an older mtime. A compiler's cache may take them for what they replaced."""


class Inputs:
    """One look at a time. After a look that raised, make a new one."""

    def __init__(self, root: str, ignore: tuple[str, ...]) -> None:
        self.tree = Tree(root, self._choose)
        globs = (glob.removeprefix("./").strip("/") for glob in ignore)
        patterns = (("" if "/" in glob else "(?:.*/)?") + translate(glob) for glob in globs)
        self._ignore = re.compile(os.fsencode("|".join(patterns))) if ignore else None
        self._git: GitState | None = None
        self._rules: IgnoreFiles | None = None
        self._is_repository = False
        self._known: dict[bytes, frozenset[bytes]] = {}
        self._wary = self._surprised = False
        self._top: Folder | None = None
        self._stamps: Stamps = {}
        self._backdated: frozenset[bytes] = frozenset()
        self._files = Files({}, {}, (identity({}), identity({})))

    async def look(self, perform: Perform) -> Sight:
        try:
            if sight := await asyncio.to_thread(self._as_git_last_said):
                return sight
            return await asyncio.to_thread(self._anew, await ask_git(self.tree.root, perform))
        except TooLargeError as error:
            raise UnboundError(f"The workspace cannot be hashed: {error}. Add to [verification] ignore.") from None
        except OSError as error:
            raise UnboundError(f"The workspace cannot be read: {error.strerror}.") from None

    def _as_git_last_said(self) -> Sight | None:
        """None if Git must be asked. A new name is not entered until then, since it may be a huge build folder."""
        if not (self._git and self._git.is_current()) or (self._rules and not self._rules.is_current()):
            return None
        self._wary, self._surprised = True, False
        top = self.tree.scan()
        if self._surprised or any(
            os.path.basename(path) == b".gitignore" for path, _, _ in differences(self._top, top)
        ):
            return None
        return self._sight(top, self._git)

    def _anew(self, git: GitState) -> Sight:
        if self._git and self._git.tracked != git.tracked:
            self._top, self._files = None, Files({}, {}, (identity({}), identity({})))
        self._git, self._known, self._wary = git, {}, False
        self._rules = IgnoreFiles(self.tree.root) if git.absent else None
        self._is_repository = os.path.lexists(f"{self.tree.root}/.git") if git.absent else bool(git.identity)
        self.tree.choose(self._choose)
        return self._sight(self.tree.scan(), git)

    def _choose(self, folder: bytes, names: list[bytes]) -> frozenset[bytes]:
        git, prefix = self._git, folder + b"/" if folder else b""
        assert git
        ignored = self._rules.ignored(folder, names) if self._rules else git.ignored

        def counts(name: bytes) -> bool:
            path = prefix + name
            if name == b".git" or (self._ignore and self._ignore.match(path)):
                return False
            if path in git.tracked:
                return True
            if path in ignored:
                return kinds.counts_if_ignored(name)
            return not kinds.is_by_product(folder, name, names, in_git=self._is_repository)

        chosen = frozenset(filter(counts, names))
        if self._wary and not chosen <= (known := self._known.get(folder, frozenset())):
            self._surprised, chosen = True, chosen & known
        self._known[folder] = chosen
        return chosen

    def _sight(self, top: Folder, git: GitState) -> Sight:
        if changes := list(differences(self._top, top)):
            main, others = dict(self._files.main), dict(self._files.others)
            for path, _, leaf in changes:
                main.pop(path, None)
                others.pop(path, None)
                if leaf and portable(leaf):
                    is_main = path in git.tracked or kinds.is_relevant(path) or path.startswith(git.submodules)
                    (main if is_main else others)[path] = essence(leaf)
            self._files = Files(main, others, (identity(main), identity(others)))
        stamps = self.tree.stamps
        suspects = {*self._backdated, *written(self._stamps, stamps)}
        self._backdated = frozenset(path for path in suspects if path in self._files.main and backdated(stamps, path))
        self._top, self._stamps = top, stamps
        return Sight(self._files, git, stamps, self._backdated)
