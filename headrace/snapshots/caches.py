"""Which folders a snapshot leaves out: caches that are on the list, look the part, and are not tracked by Git."""

import os
import stat
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from headrace.sandbox_agents.tree.nodes import Folder
from headrace.sandbox_agents.tree.opening import open_below, open_folder
from headrace.sandbox_agents.tree.scanning import ReadLeaf, Tree


class _Signs(NamedTuple):
    inside: tuple[bytes, ...] = ()
    """Its maker leaves one of these in it."""
    beside: bytes | None = None
    """What it is rebuilt from."""


_TAGGED = _Signs((b"CACHEDIR.TAG",))
_ENVIRONMENT = _Signs((b"pyvenv.cfg",))
CACHES = {
    b"__pycache__": _Signs(),
    b".pytest_cache": _TAGGED,
    b".mypy_cache": _TAGGED,
    b".ruff_cache": _TAGGED,
    b".venv": _ENVIRONMENT,
    b"venv": _ENVIRONMENT,
    b"node_modules": _Signs(
        (b".package-lock.json", b".modules.yaml", b".yarn-integrity", b".yarn-state.yml"), b"package.json"
    ),
    b"target": _Signs((b"CACHEDIR.TAG",), b"Cargo.toml"),
}

_PLAIN_INDEXES = (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3")
"""These versions spell out each path."""
_LONG_PATH = 0xFFF
_MAX_INDEX_BYTES = 64 << 20


class Scanner:
    """A workspace's tree, without its caches."""

    def __init__(self, root: str, leaf: ReadLeaf | None = None) -> None:
        self.root = root
        self._tree = Tree(root, self._choose, leaf)
        self._verdicts: dict[bytes, bool] = {}
        self._tracked: dict[bytes, tuple[object, bool]] = {}
        self._indexes: dict[bytes, bytes] = {}

    def scan(self) -> Folder:
        """The tree asks only when a folder's own names change, and `git add` or an installer can change the answer."""
        try:
            if any(self._is_cache(path) != verdict for path, verdict in self._verdicts.items()):
                self._verdicts, self._tracked = {}, {}
                self._tree.choose(self._choose)
            return self._tree.scan()
        finally:
            self._indexes = {}

    def _choose(self, folder: bytes, names: list[bytes]) -> list[bytes]:
        caches = set()
        for name in CACHES.keys() & names:
            path = folder + b"/" + name if folder else name
            self._verdicts[path] = self._is_cache(path)
            if self._verdicts[path]:
                caches.add(name)
        return [name for name in names if name not in caches] if caches else names

    def _is_cache(self, path: bytes) -> bool:
        parts = path.split(b"/")
        signs = CACHES[parts[-1]]
        with suppress(OSError), ExitStack() as opened:
            fds = [opened.enter_context(open_folder(self.root))]
            for part in parts:
                fds.append(opened.enter_context(open_folder(part, fds[-1])))
            if signs.inside and not any(_mode(name, fds[-1]) for name in signs.inside):
                return False
            if signs.beside and not _mode(signs.beside, fds[-2]):
                return False
            for depth in reversed(range(len(parts))):
                if mode := _mode(b".git", fds[depth]):
                    # Where `.git` is a file, the index is elsewhere. In doubt, a folder is kept.
                    return stat.S_ISDIR(mode) and not self._is_tracked(parts[:depth], parts[depth:])
            return True
        return False

    def _is_tracked(self, repository: list[bytes], below: list[bytes]) -> bool:
        """The index is searched as bytes: Git itself would run what the repository's configuration tells it to."""
        index, path = b"/".join([*repository, b".git/index"]), b"/".join([*repository, *below])
        with suppress(FileNotFoundError), open_below(self.root, index) as file:
            status = os.fstat(file.fileno())
            stamp = (index, status.st_ino, status.st_ctime_ns, status.st_size)
            if path not in self._tracked or self._tracked[path][0] != stamp:
                if index not in self._indexes:
                    self._indexes[index] = file.read(min(status.st_size, _MAX_INDEX_BYTES))
                listed = self._indexes[index]
                is_split = any(Path(self.root, os.fsdecode(index)).parent.glob("sharedindex.*"))
                plain = listed.startswith(_PLAIN_INDEXES) and len(listed) == status.st_size and not is_split
                self._tracked[path] = stamp, not plain or _has_folder(listed, b"/".join(below))
            return self._tracked[path][1]
        return False


def _has_folder(index: bytes, folder: bytes) -> bool:
    """A path in the index follows its length, or that and two bytes of flags. That tells its start from its middle."""
    at = 0
    while (at := index.find(folder + b"/", at + 1)) > 0:
        length = min(index.find(b"\0", at) - at, _LONG_PATH)
        if any(int.from_bytes(index[at - back : at - back + 2]) & _LONG_PATH == length for back in (2, 4)):
            return True
    return False


def _mode(name: bytes, inside: int) -> int:
    with suppress(FileNotFoundError):
        return os.lstat(name, dir_fd=inside).st_mode
    return 0
