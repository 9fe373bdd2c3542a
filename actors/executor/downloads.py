"""What can be cached of a setup that names no `setup_files`: the downloads of installers that are known.

An install may read any source file, so its result cannot be kept under the lock files' hash. What it downloads can.
That is fetched ahead into `HOME`, and the commands then run as they are written, and find it there.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from headrace.messages.sandbox import SandboxPolicy


class _Installer(NamedTuple):
    lock: str
    beside: tuple[str, ...]
    fetch: str
    """It takes the command's own options, needs no source file, and leaves nothing in the folder."""


_INSTALLERS = {
    "npm ci": _Installer(
        "package-lock.json", ("package.json", ".npmrc"), "npm ci{} --ignore-scripts --no-audit && rm -rf node_modules"
    ),
    "uv sync": _Installer(
        "uv.lock",
        ("pyproject.toml", "uv.toml", ".python-version"),
        'UV_PROJECT_ENVIRONMENT="$TMPDIR/venv" uv sync{} --frozen --no-install-local',
    ),
}
_PLAIN = re.compile(rf"({'|'.join(_INSTALLERS)})((?: +[\w@.,=/:-]+)*)")
_ABOUT_THE_LOCK = re.compile(r" --(locked|frozen|no-install-local)(?!\S)")


def fetching_ahead(policy: SandboxPolicy, workspace: Path) -> SandboxPolicy | None:
    """A setup that can be cached. It ends at the first command that is not known, which could change what follows."""
    commands, files = [], list[str]()
    for command in policy.setup:
        found = _PLAIN.fullmatch(command.strip())
        if not (found and os.path.lexists(workspace / (installer := _INSTALLERS[found[1]]).lock)):
            break
        commands.append(installer.fetch.format(_ABOUT_THE_LOCK.sub("", found[2])))
        files += [installer.lock, *installer.beside]
    return replace(policy, setup=tuple(commands), setup_files=tuple(files)) if commands else None
