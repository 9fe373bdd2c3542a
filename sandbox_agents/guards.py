"""What must be guarded in a user's own folder: `.env` files, NATS keys, and what configures Git or an agent."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex

from headrace.env_files import holds_secrets
from headrace.sandbox_agents.controls import behind_links, matching
from headrace.sandbox_agents.paths import links_on_the_way, within

_GIT_CONTROLS = ("config", "config.worktree", "hooks", "commondir", "gitdir")
_GIT_SECS = 10


@dataclass(slots=True)
class Guards:
    outside: list[str] = field(default_factory=list)
    """The Git folder of a worktree or submodule, which commits must be able to write."""
    masked: dict[str, bytes] = field(default_factory=dict)
    """What is seen in place of each path."""
    frozen: set[str] = field(default_factory=set)
    """These cannot be changed."""
    pinned: set[str] = field(default_factory=set)
    """These cannot be renamed, removed or replaced."""
    absent: set[str] = field(default_factory=set)
    """These must not come to exist. No mount can say that, so they are swept."""
    patterns: dict[str, list[str]] = field(default_factory=dict)
    """For each control, the entries that matched it from the start. Any other is swept."""
    links: dict[str, str] = field(default_factory=dict)
    """A stand-in for the `.git` of each other worktree. Git prunes a worktree that it cannot see."""
    inodes: dict[str, int | None] = field(default_factory=dict)

    @property
    def needs_mounts(self) -> bool:
        return bool(self.masked or self.frozen or self.patterns)

    def show_tracked(self, confine: Callable[[], None]) -> None:
        """A masked file that Git tracks reads as Git has it. Were it empty, the next commit would empty it.

        Git is confined for this, because a command may have pointed it at another repository's objects.
        """
        for path in map(Path, self.masked):
            self.masked[str(path)] = _git(path.parent, "cat-file", "blob", f":./{path.name}", confine=confine)

    def replaced(self) -> str | None:
        """A guard is a mount, which falls off when its file is replaced from outside."""
        return next((path for path, inode in self.inodes.items() if _inode(path) != inode), None)

    def sweep(self) -> list[str]:
        """Move aside what must be absent. It is not deleted, since the user may have made it."""
        found = [path for path in self.absent if os.path.lexists(path)]
        found += [path for pattern, known in self.patterns.items() for path in matching(pattern) if path not in known]
        for path in found:
            with suppress(OSError):
                if not os.access(folder := os.path.dirname(path), os.W_OK):
                    os.chmod(folder, os.stat(folder).st_mode | 0o700)
                os.rename(path, f"{path}.refused-{token_hex(4)}")
        return found


def survey(workspace: str, controls: tuple[str, ...] = ()) -> Guards:
    guards = Guards(outside=_outside_git_folder(Path(workspace)))
    roots = [workspace, *guards.outside]

    def keep(path: Path, how: set[str]) -> None:
        """Whatever leads to the path is pinned too, or another could be put in its place."""
        real = Path(os.path.realpath(path))
        if str(real) not in roots and within(str(real), roots):
            while not _exists(real.parent):
                real = real.parent
            (how if _exists(real) else guards.absent).add(str(real))
        links = list(map(Path, links_on_the_way(str(path))))
        steps = {str(step) for end in (real, *links) for step in end.parents} | set(map(str, links))
        guards.pinned |= {step for step in steps if within(step, roots) and step not in roots}

    for path in _of_interest(workspace):
        if path.name != ".git":
            if within(real := os.path.realpath(path), roots):
                guards.masked[real] = b""
                if path.is_symlink():  # Without the link, the next survey would take its target for any file.
                    keep(path, guards.pinned)
            continue
        keep(path, guards.pinned if path.is_dir() else guards.frozen)
        for control in _git_controls(path):
            keep(control, guards.frozen)
        guards.links |= _worktrees(path)
    for pattern in controls:
        entries, folder = matching(pattern), os.path.realpath(os.path.dirname(pattern))
        for entry in behind_links(entries):
            if os.path.realpath(entry) not in guards.masked:
                keep(Path(entry), guards.frozen)
        if within(folder, roots) and os.path.isdir(folder):
            guards.patterns[pattern] = entries
            keep(Path(os.path.dirname(pattern)), guards.pinned)
    guards.inodes = {path: _inode(path) for path in (*guards.masked, *guards.frozen)}
    return guards


def _of_interest(workspace: str) -> Iterator[Path]:
    """Each `.git`, each file of secrets, and each folder that cannot be searched for them."""
    folders = [workspace]
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name == ".git" or (holds_secrets(entry) and os.path.isfile(entry)):
                        yield Path(entry.path)
                    elif entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
            os.stat(f"{folder}/.")
        except PermissionError:
            yield Path(folder)
        except FileNotFoundError:
            pass


def _git_controls(dot_git: Path) -> Iterator[Path]:
    tree, own = dot_git.parent, _git_folder(dot_git)
    common = _pointed_to(own / "commondir") or own
    for folder in dict.fromkeys([own, *_git_folders_below(common)]):
        yield from (folder / name for name in _GIT_CONTROLS)
    hook_folders = [common / "hooks"]
    # The file is also read by name, because Git skips a repository whose HEAD a command has damaged.
    query = ("config", "--list", "--includes", "--show-origin", "--null")
    listing = os.fsdecode(_git(tree, *query) + _git(tree, *query, "--file", str(common / "config"))).split("\0")
    for origin, setting in zip(listing[::2], listing[1::2], strict=False):
        key, _, value = setting.partition("\n")
        if key == "core.hookspath":
            hook_folders.append(tree / os.path.expanduser(value))
        elif key.startswith("include") and key.endswith(".path"):
            yield (tree / origin.removeprefix("file:")).parent / os.path.expanduser(value)
    for folder in hook_folders:
        yield folder
        with suppress(OSError):
            yield from (hook for hook in folder.iterdir() if hook.is_symlink())


def _git_folders_below(common: Path) -> Iterator[Path]:
    """A repository's own folder, and those of its worktrees and submodules."""
    yield common
    for kind in ("worktrees", "modules"):
        for folder, below, files in os.walk(common / kind, onerror=_raise_if_denied):
            if "config" in files or "commondir" in files:
                below.clear()
                yield from _git_folders_below(Path(folder))


def _worktrees(dot_git: Path) -> Iterator[tuple[str, str]]:
    """The `.git` of each of a repository's worktrees, and the folder that it points to."""
    own = _git_folder(dot_git)
    for folder in _git_folders_below(_pointed_to(own / "commondir") or own):
        pointer = _pointed_to(folder / "gitdir")
        if pointer and pointer.name == ".git" and _pointed_to(pointer) == folder:
            yield str(pointer), str(folder)


def _outside_git_folder(workspace: Path) -> list[str]:
    """A command may have written `.git`, so it counts only where the other end points back."""
    own = _git_folder(workspace / ".git")
    if own.is_relative_to(workspace) or not os.path.isfile(own / "HEAD"):
        return []
    if _pointed_to(own / "gitdir") == workspace / ".git":
        return [str(_pointed_to(own / "commondir") or own)]
    tree = os.fsdecode(_git(Path("/"), "config", "--file", str(own / "config"), "core.worktree")).strip()
    return [str(own)] if tree and (own / tree).resolve() == workspace else []


def _git_folder(dot_git: Path) -> Path:
    return _pointed_to(dot_git) or Path(os.path.realpath(dot_git))


def _pointed_to(pointer: Path) -> Path | None:
    with suppress(OSError, ValueError):
        if pointer.is_file():
            with pointer.open("rb") as file:
                text = os.fsdecode(file.readline(4096)).removeprefix("gitdir:").strip()
            return Path(os.path.realpath(pointer.parent / text))
    return None


def _git(folder: Path, *arguments: str, confine: Callable[[], None] | None = None) -> bytes:
    """Only for queries. The two settings by which those could start a program are turned off."""
    command = ["git", "-C", str(folder), "-c", "core.fsmonitor=false", *arguments]
    environment = {**os.environ, "GIT_ALLOW_PROTOCOL": "none"}
    if confine:
        environment |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
    with suppress(FileNotFoundError):
        return subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECS,
            preexec_fn=confine,
        ).stdout
    return b""


def _exists(path: Path) -> bool:
    """Raises where it cannot tell: a command may have closed a folder to keep what is in it unguarded."""
    try:
        path.lstat()
    except OSError as error:
        _raise_if_denied(error)
        return False
    return True


def _raise_if_denied(error: OSError) -> None:
    if isinstance(error, PermissionError):
        raise error


def _inode(path: str) -> int | None:
    with suppress(OSError):
        return os.lstat(path).st_ino
    return None
