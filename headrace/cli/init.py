"""`init`: a new agent's folder."""

import shlex
from pathlib import Path

from headrace.agent import files
from headrace.agent.folder import read_config
from headrace.bridges.hosting import Guide, module_of
from headrace.cli import output
from headrace.cli.target import Target
from headrace.config import editing, layers, project, trust
from headrace.errors import SetupError, UsageError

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
    bridge = bridge and bridge.strip().lower()
    if bridge and not hasattr(module_of(bridge), "guide"):
        raise UsageError(f"The {bridge} bridge needs no app. Add [bridges.{bridge}] to {files.CONFIG} to host it.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        is_new = not (project.marks(folder) or any(files.find(folder, name) for name in ("tools", "skills", "agents")))
        created = [name for name in _FILES if not files.find(folder, name.partition("/")[0])]
        for name in created:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(_FILES[name])
        guide = _add_bridge(folder, bridge) if bridge else None
        if is_new:
            trust.grant(folder)
    except OSError as error:
        raise SetupError(f"{error.filename} cannot be made: {error.strerror}.") from None
    if target.json:
        output.json({"folder": str(folder.resolve()), "created": created} | (guide._asdict() if guide else {}))
        return
    for name in _FILES:
        output.line(f"created {folder / name}" if name in created else f"kept    {folder / name.partition('/')[0]}")
    if guide:
        output.line(f"\n{guide.manifest}\n" if guide.manifest else "")
        for number, step in enumerate(guide.steps, 1):
            output.line(f"{number}. {step}")
        return
    output.line(f'\nTry it: headrace run --agent {shlex.quote(str(folder))} "What time is it in Oslo?"')


def _add_bridge(folder: Path, bridge: str) -> Guide:
    """It gets a table that allows nobody, unless it has one."""
    config = read_config(folder)
    if bridge not in layers.folder_only(folder).project.table.get("bridges", {}):
        path = files.find(folder, files.CONFIG) or folder / files.CONFIG
        editing.set_key(path, f"bridges.{bridge}.allow", "[]", for_all=False)
    guide: Guide = module_of(bridge).guide(files.agent_name(folder, config))
    return guide
