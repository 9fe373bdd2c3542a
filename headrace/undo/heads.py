"""Where Git's HEAD is, for a folder that is in a repository."""

import subprocess
from contextlib import suppress
from pathlib import Path

_GIT_SECS = 10


def head(folder: str) -> str:
    """The commit and the branch, or nothing. This command runs no program that a repository's settings name."""
    if top := next((each for each in (Path(folder), *Path(folder).parents) if (each / ".git").exists()), None):
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "--git-dir=.git", "rev-parse", "HEAD", "--abbrev-ref", "HEAD"]
            said = subprocess.run(command, cwd=top, capture_output=True, check=True, timeout=_GIT_SECS).stdout
            return " ".join(said.decode(errors="replace").split())
    return ""


def is_switched(before: str | None, now: str) -> bool:
    """More commits on the same branch are no switch, and nor is another name for the same commit."""
    if not (before and now):
        return False
    (old, old_branch), (new, branch) = before.split(" ", 1), now.split(" ", 1)
    return old != new and (branch != old_branch or branch == "HEAD")
