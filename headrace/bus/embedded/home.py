"""Where data folders are by default."""

import os
import re
from pathlib import Path

from headrace import ids
from headrace.bus.embedded.server import EmbeddedServer


def home() -> Path:
    return Path(os.environ.get("HEADRACE_HOME") or "~/.headrace").expanduser().resolve()


def default_data(agent_folder: Path | None = None) -> Path:
    """One data folder for each agent folder."""
    if agent_folder is None:
        return home() / "data" / "general"
    folder = agent_folder.resolve()
    return home() / "data" / f"{re.sub(r'[^A-Za-z0-9_-]+', '-', folder.name)[:40]}-{ids.key(ascii(str(folder)))[:8]}"


def only_running() -> Path | None:
    """The default data folder whose server is up, if there is exactly one."""
    running = [data for data in home().glob("data/*/") if EmbeddedServer(data).is_running]
    return running[0] if len(running) == 1 else None
