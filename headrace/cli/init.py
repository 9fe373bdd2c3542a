"""`init`: a new agent's folder."""

import shlex
from pathlib import Path

from headrace.agent import files
from headrace.cli import output
from headrace.cli.target import Target
from headrace.config import project, trust
from headrace.errors import SetupError

_FILES = {
    files.INSTRUCTIONS: """\
You are a careful assistant with a workspace of your own. Check your work by running it, and end with a
short account of what you did.
""",
    files.CONFIG: """\
# Every setting is optional. With no model named, one is picked from the API keys that are set.
# model = "anthropic/claude-haiku-4-5"

[limits]
max_steps = 50
""",
    "tools/clock.py": '''\
from datetime import datetime
from zoneinfo import ZoneInfo

import headrace


@headrace.tool
def current_time(zone: str = "UTC") -> str:
    """The date and time in an IANA time zone, such as Europe/Oslo."""
    return datetime.now(ZoneInfo(zone)).isoformat(timespec="seconds")
''',
    "context/README.md": "Each new run starts with a copy of the files in this folder.\n",
}


def init(target: Target, folder: Path, bridge: str | None = None) -> None:
    """What is there already is kept, and a `tools/` or `context/` that exists gets no example.

    The folder is trusted, unless it held something that someone else may have put there.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        is_new = not (project.marks(folder) or any(files.find(folder, name) for name in ("tools", "skills", "agents")))
        created = [name for name in _FILES if not files.find(folder, name.partition("/")[0])]
        for name in created:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(_FILES[name])
        if is_new:
            trust.grant(folder)
    except OSError as error:
        raise SetupError(f"{error.filename} cannot be made: {error.strerror}.") from None
    if target.json:
        output.json({"folder": str(folder.resolve()), "created": created})
        return
    for name in _FILES:
        output.line(f"created {folder / name}" if name in created else f"kept    {folder / name.partition('/')[0]}")
    output.line(f'\nTry it: headrace run --agent {shlex.quote(str(folder))} "What time is it in Oslo?"')
