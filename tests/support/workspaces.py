"""Looking at workspaces and at their bucket, by other means than Headrace's own."""

import os
import stat
from pathlib import Path


def picture(root):
    """Each path with its mode, and its bytes or its target."""
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            content = path.readlink() if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
            found[str(path.relative_to(root))] = stat.filemode(mode), content
    return found


async def stored_bytes(deployment):
    info = await deployment.bus.stream_info("OBJ_HEADRACE_FILES_default")
    return info["state"]["bytes"] if info else 0
