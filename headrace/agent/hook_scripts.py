"""A hook's `script` becomes its `command` when the agent is loaded, so no run can rewrite what guards it."""

import glob
import shlex
from pathlib import Path

from msgspec import structs

from headrace.config.text import read_text
from headrace.errors import SetupError
from headrace.messages.config import Config
from headrace.messages.hooks import MAX_COMMAND_BYTES, MAX_HOOKS, Hook, Shell


def with_scripts(config: Config, folder: Path | None) -> tuple[Config, list[str]]:
    """The settings with each script's text, and the scripts' paths as `LoadedAgent.controls` has them."""
    if len(config.hooks) > MAX_HOOKS:
        raise SetupError(f"With those of its parents it has more than the limit of {MAX_HOOKS} `hooks`. Remove some.")
    hooks, controls = [], []
    for hook in config.hooks:
        if hook.enabled and isinstance(hook.action, Shell) and hook.action.script:
            path = _find(hook, Path(hook.action.script), folder)
            controls.append(str(path.parent / glob.escape(path.name.lower())))
            hooks.append(structs.replace(hook, action=Shell(_command(path))))
        else:
            hooks.append(hook)
    return structs.replace(config, hooks=tuple(hooks)), controls


def _find(hook: Hook, script: Path, folder: Path | None) -> Path:
    if script.is_absolute() or script.parts[0] == "~":
        return script.expanduser()
    if folder is None:
        raise SetupError(f"The hook {hook.name} has the `script` {script}, and the agent no folder. Make it absolute.")
    return folder / script


def _command(path: Path) -> str:
    """Python is isolated, or it would import from the workspace."""
    text = read_text(path)
    command = f"exec python3 -I -c {shlex.quote(text)}" if path.suffix.lower() == ".py" else text
    if not text.strip() or "\0" in text or len(command.encode()) > MAX_COMMAND_BYTES:
        raise SetupError(f"{path} cannot be a hook's `script`. Make it text of 1 to {MAX_COMMAND_BYTES:,} bytes.")
    return command
