"""The executor's files in the data folder: its identity, and each run's workspace and private folders."""

import os
import shutil
import subprocess
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from secrets import token_hex

from headrace.errors import SetupError
from headrace.snapshots import archives

_IDENTITY = {"name": "Headrace", "email": "headrace@localhost"}
_below: Callable[[Path, str, str], Path] = lru_cache(4096)(Path.joinpath)
"""Each call needs these paths several times, and pathlib is slow to make them."""


@dataclass(frozen=True, slots=True)
class Folders:
    data: Path

    def workspace(self, run: str) -> Path:
        return _below(self.data, "workspaces", run)

    def private(self, run: str) -> Path:
        return _below(self.data, "private", run)

    def marker(self, run: str) -> Path:
        """It says which of the run's snapshots the workspace here is a copy of."""
        return _below(self.data, "markers", run)

    def of_run(self, run: str) -> list[Path]:
        """All that goes when the run's working files do. The marker is first, so that no half copy is believed."""
        return [self.marker(run), self.workspace(run), self.private(run)]

    def has(self, run: str) -> bool:
        return self.workspace(run).is_dir() and self.private(run).is_dir()

    def lock(self, pool: str) -> Path:
        return self.data / "executor" / f"{pool}.lock"

    def open(self) -> str:
        """Make the folders, and return the id under which this data folder's runs are ordered."""
        identity = self.data / "executor" / "home"
        try:
            self.data.mkdir(mode=0o700, parents=True, exist_ok=True)
            for name in ("executor", "workspaces", "private", "markers"):
                (self.data / name).mkdir(mode=0o700, exist_ok=True)
            # The id is a link's text, which comes to exist whole or not at all.
            with suppress(FileExistsError):
                identity.symlink_to(token_hex(8))
                sync(identity.parent)
            return str(identity.readlink())
        except OSError as error:
            raise SetupError(f"The executor cannot use {error.filename}: {error.strerror}. Correct --data.") from None

    def make_workspace(self, run: str, seed: bytes | None) -> None:
        unpack(seed, self.workspace(run))

    def make_private(self, run: str, *, as_user: bool) -> None:
        """With `as_user`, commits carry the name in the user's own Git configuration."""

        def fill(folder: Path) -> None:
            for name in ("home/.config/git", "tmp", "shm"):
                (folder / name).mkdir(parents=True)
            git = folder / "home/.config/git"
            identity = {key: (as_user and _users_git(f"user.{key}")) or value for key, value in _IDENTITY.items()}
            (git / "config").write_text("[user]\n" + "".join(f'{key} = "{value}"\n' for key, value in identity.items()))
            if as_user:
                (git / "ignore").write_text(".env\n.env.*\n!.env.example\n!.env.sample\n!.env.template\n!.env.dist\n")

        _make_whole(self.private(run), fill)


def unpack(content: bytes | None, folder: Path) -> None:
    _make_whole(folder, lambda draft: archives.unpack(content, draft) if content else None)


def _make_whole(folder: Path, fill: Callable[[Path], None]) -> None:
    """A folder that exists is complete, whenever its maker was killed."""
    if folder.exists():
        return
    draft = folder.with_name(f".{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        fill(draft)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _users_git(key: str) -> str:
    """A setting's value, escaped for a configuration file."""
    with suppress(OSError):
        found = subprocess.run(["git", "config", "--global", "--includes", key], cwd="/", capture_output=True)
        return " ".join(found.stdout.decode(errors="replace").split()).replace("\\", "\\\\").replace('"', '\\"')
    return ""


def sync(folder: Path) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
