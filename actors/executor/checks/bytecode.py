"""Python's bytecode that is older than its source.

Python takes it for current if the source's size and the whole seconds of its mtime are the same, as after a quick edit.
"""

import os
from contextlib import suppress

from headrace.sandbox_agents.tree.scanning import Stamps


def outdated(root: str, stamps: Stamps) -> list[bytes]:
    paths = []
    for folder, (names, found) in stamps.items():
        changed_ns = {
            name[:-3]: stamp[1] for name, stamp in zip(names, found, strict=True) if stamp and name.endswith(b".py")
        }
        if not changed_ns:
            continue
        cache = os.path.join(folder, b"__pycache__")
        with suppress(OSError), os.scandir(os.fsencode(root) + b"/" + cache) as files:
            paths += [
                cache + b"/" + file.name
                for file in files
                if file.stat(follow_symlinks=False).st_mtime_ns <= changed_ns.get(file.name.partition(b".")[0], -1)
            ]
    return paths
