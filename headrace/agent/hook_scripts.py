"""A hook's `script` becomes its `command` when the agent is loaded, so no run can rewrite what guards it."""

import shlex
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from headrace.agent import files
from headrace.agent.settings import Settings
from headrace.config import scripts
from headrace.config.diagnostics import Diagnostic
from headrace.config.text import read_text
from headrace.errors import SetupError
from headrace.messages.hooks import MAX_COMMAND_BYTES, Hook, Shell


def with_scripts(given: Settings, folder: Path | None) -> tuple[Settings, list[str], list[Diagnostic]]:
    """The settings with each script's text, the scripts as `LoadedAgent.controls` has them, and what is left out."""
    hooks, controls, diagnostics = [], [], []
    for hook in given.config.hooks:
        if not (hook.enabled and isinstance(hook.action, Shell) and hook.action.script):
            hooks.append(hook)
            continue
        file = given.layer_of(hook).settings.file
        try:
            path = scripts.locate(hook.action.script, folder if file == files.CODE else Path(file).absolute().parent)
            controls.append(scripts.control(path))
            hooks.append(structs.replace(hook, action=Shell(_command(hook, path))))
        except SetupError as error:
            if hook.vetoes:
                raise SetupError(f"The hook {hook.name} in {file}: {error}") from None
            diagnostics.append(Diagnostic("error", file, f"hooks.{hook.name}", str(error), "script"))
    return replace(given, config=structs.replace(given.config, hooks=tuple(hooks))), controls, diagnostics


def _command(hook: Hook, path: Path) -> str:
    """Python is isolated, or it would import from the workspace. So can an installed package's `.pth` file."""
    text, options = read_text(path), "-I -S" if hook.vetoes else "-I"
    command = f"exec python3 {options} -c {shlex.quote(text)}" if path.suffix.lower() == ".py" else text
    if not text.strip() or "\0" in text or len(command.encode()) > MAX_COMMAND_BYTES:
        raise SetupError(f"{path} cannot be a hook's `script`. Make it text of 1 to {MAX_COMMAND_BYTES:,} bytes.")
    return command
