"""`/config` and `/settings`."""

import asyncio
import json
import os
from contextlib import nullcontext
from dataclasses import replace
from functools import reduce

import msgspec

from headrace.cli import config as files
from headrace.cli import output, themes
from headrace.cli.chat.lines import OwnLine
from headrace.cli.chat.session import Session
from headrace.config.editing import set_key
from headrace.config.masking import masked
from headrace.errors import HeadraceError, UsageError
from headrace.messages.behaviour import Budget
from headrace.messages.config import Config

_THEME = "theme"
KEYS = (
    *("model", "autonomy", "self_review", "verification.after_edit"),
    *(f"{section}.{key}" for section in ("limits", "limits.run") for key in Budget.__struct_fields__),
    *("sandbox.backend", "sandbox.deny_network", _THEME),
)


async def config(session: Session, words: str) -> None:
    line = session.line
    match words.lower().split():
        case []:
            files.show(line.target, line.request.model, line.request.sandbox, line.request.autonomy, defaults=False)
        case ["validate"]:
            files.validate(line.target)
        case ["edit"] | ["edit", "project" | "global"] as given:
            for_all = given[-1] == "global" or (given[-1] == "edit" and not line.target.agent)
            with session.terminal.lent() if session.terminal else nullcontext():
                status = await asyncio.to_thread(files.edit, line.target, for_all=for_all)
            if status == 0 and isinstance(line, OwnLine):
                await line.reload(line.request)
        case _:
            raise UsageError("Write /config, /config validate, or /config edit with project or global.")


async def settings(session: Session, words: str) -> None:
    key, value = [*words.split(maxsplit=1), "", ""][:2]
    key = key.lower()
    if key and key not in KEYS:
        raise UsageError(f"/settings has no key {key}. It lists its keys, and /config edit changes the others.")
    if value and key == _THEME:
        _choose_theme(value)
    elif value:
        await _change(session, key, value)
    current = (await session.line.revision()).config
    output.table([(each, _shown(current, each)) for each in ([key] if key else KEYS)])
    if not key:
        output.note("/settings KEY VALUE changes one, from the next turn on, and saves it.")


def _shown(config: Config, key: str) -> str:
    if key == _THEME:
        return f"{output.theme().name}  ({', '.join(themes.names())})"
    value = masked(msgspec.to_builtins(reduce(getattr, key.split("."), config)), key)
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)


def _choose_theme(name: str) -> None:
    themes.choose(name)
    if os.environ.pop(themes.VARIABLE, None):
        output.note(f"It is saved, but other commands go by {themes.VARIABLE} while that is set.")
    output.theme.cache_clear()


async def _change(session: Session, key: str, text: str) -> None:
    """A value that the agent cannot work with is not saved."""
    line = session.line
    if not isinstance(line, OwnLine):
        raise UsageError("These are the settings of a deployment. Change the agent's folder, and publish it.")
    for_all = not line.target.agent
    path, request = files.file_to_change(line.target, for_all=for_all), line.request
    before = path.read_bytes() if path.exists() else None
    value = set_key(path, key, text, for_all=for_all)
    request = replace(
        request,
        model=None if key == "model" else request.model,
        autonomy=None if key == "autonomy" else request.autonomy,
        sandbox=None if key == "sandbox.backend" else request.sandbox,
    )
    try:
        await line.reload(request)
    except HeadraceError as error:
        path.unlink() if before is None else path.write_bytes(before)
        raise UsageError(f"{error} Nothing was changed.") from None
    output.note(f"Saved in {path}{', for all of your agents' * for_all}.")
    if reduce(getattr, key.split("."), (await line.revision()).config) != value:
        output.note("A higher layer has another value. /config shows which.")
