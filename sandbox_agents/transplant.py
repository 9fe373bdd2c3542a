"""Copying what a cached setup made into a run's folders. Like the file tools, this runs inside the sandbox."""

import os
import shutil
import stat
from collections.abc import Mapping

from headrace.sandbox_agents.wire import Done, Transplant

_MAX_TEXT_BYTES = 8 << 20


def perform(action: Transplant) -> Done:
    moves = {os.fsencode(source): os.fsencode(target) for source, target in action.folders.items()}
    try:
        for source, target in moves.items():
            _merge(source, target, moves)
    except OSError as error:
        return Done(f"Its cached result could not be copied: {error}.", True)
    return Done()


def _merge(source: bytes, target: bytes, moves: Mapping[bytes, bytes]) -> None:
    """What the run has already stays as it is."""
    with os.scandir(source) as found:
        entries = list(found)
    for entry in entries:
        path = os.path.join(target, entry.name)
        if entry.is_dir(follow_symlinks=False):
            if not os.path.lexists(path):
                os.mkdir(path, stat.S_IMODE(entry.stat().st_mode) | 0o700)
            if stat.S_ISDIR(os.lstat(path).st_mode):
                _merge(entry.path, path, moves)
        elif os.path.lexists(path):
            continue
        elif entry.is_symlink():
            os.symlink(_moved(os.readlink(entry.path), moves), path)
        elif entry.is_file():
            draft = os.path.join(target, b".headrace-draft")
            _copy(entry.path, draft, entry.stat(), moves)
            os.rename(draft, path)


def _copy(source: bytes, target: bytes, facts: os.stat_result, moves: Mapping[bytes, bytes]) -> None:
    """A virtual environment's scripts, for one, hold the path at which they were made."""
    with open(source, "rb") as old, open(target, "wb") as new:
        start = old.read(min(facts.st_size, _MAX_TEXT_BYTES))
        written = start if b"\0" in start or facts.st_size > len(start) else _moved(start, moves)
        new.write(written)
        shutil.copyfileobj(old, new)
    os.chmod(target, facts.st_mode & 0o777)
    if written == start:  # Compiled files are valid by the times of their sources.
        os.utime(target, ns=(facts.st_atime_ns, facts.st_mtime_ns))


def _moved(text: bytes, moves: Mapping[bytes, bytes]) -> bytes:
    for source, target in moves.items():
        text = text.replace(source, target)
    return text
