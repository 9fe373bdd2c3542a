"""Finding the files that say what an agent may do."""

import os
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase


def matching(pattern: str) -> list[str]:
    """The entries that fit the last part in any letter case, since that is how an agent's files are found."""
    folder, name = os.path.split(pattern.rstrip("/"))
    name = name.lower()
    try:
        entries = os.listdir(folder)
    except PermissionError:
        # A command may have closed the folder to keep what it put there from being seen.
        entries = []
        with suppress(OSError):
            os.chmod(folder, os.stat(folder).st_mode | 0o700)
            entries = os.listdir(folder)
    except OSError:
        return []
    fits = (entry for entry in entries if entry.lower() == name or ("*" in name and fnmatchcase(entry.lower(), name)))
    return [os.path.join(folder, entry) for entry in fits]


def behind_links(paths: list[str]) -> Iterator[str]:
    """These paths, and each link that is below them or below what such a link leads to."""
    waiting, seen = list(paths), set()
    while waiting:
        yield (path := waiting.pop())
        if (real := os.path.realpath(path)) not in seen:
            seen.add(real)
            for folder, folders, files in os.walk(real):
                waiting += filter(os.path.islink, (os.path.join(folder, name) for name in (*folders, *files)))
