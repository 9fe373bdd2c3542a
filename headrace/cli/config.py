"""`config`: showing, checking and changing the settings."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import msgspec

from headrace.agent import settings
from headrace.agent.folder import load_agent
from headrace.agent.source import read_settings
from headrace.cli import output
from headrace.cli.target import Target
from headrace.config import layers, project, trust
from headrace.config.diagnostics import Diagnostic, about, log
from headrace.config.masking import masked
from headrace.config.sifting import Sifted, fields, is_section
from headrace.config.text import find
from headrace.errors import SetupError, UsageError
from headrace.messages.config import Config


class Setting(msgspec.Struct, frozen=True):
    key: str
    value: Any
    layer: layers.LayerName
    file: str


def show(target: Target, model: str | None, sandbox: str | None, autonomy: str | None, *, defaults: bool) -> int:
    source = read_settings(target.agent, shared=True)
    chosen = settings.with_autonomy(settings.with_backend(Config(), sandbox), autonomy)
    options = {
        "--model": model and {"model": model},
        "--sandbox": sandbox and {"sandbox": {"backend": sandbox}},
        "--autonomy": autonomy and {"autonomy": chosen.autonomy},
    }
    given = [layers.Layer("command line", Sifted(name, table)) for name, table in options.items() if table]
    stack = layers.Layers(source.layers.project, source.layers.below, (*source.layers.above, *given))
    values = settings.combine(stack, source.agent).values
    shown = [
        Setting(".".join(each.key), masked(each.value, each.key[-1]), each.layer.name, each.layer.settings.file)
        for each in values
        if each.layer.settings.file != project.CODE or (source.folder and find(source.folder, project.CODE))
    ]
    if defaults:
        shown += _defaults(Config(), "", [each.key for each in shown])
    shown.sort(key=lambda each: each.key.partition(".")[0] if each.key.startswith("hooks.") else each.key)
    files = {"project": str(_file(target, for_all=False)), "global": str(project.global_config())}
    if target.json:
        folder = source.folder and str(source.folder)
        output.json({"folder": folder, "files": files, "settings": shown, "diagnostics": source.diagnostics})
        return 0
    read = [layer.settings.file for layer in stack.with_project(stack.project)]
    output.table([(name, path, "" if path in read else "(not read)") for name, path in files.items()])
    output.line()
    for each in shown:
        output.write(f"{each.key} = {json.dumps(each.value, ensure_ascii=False, default=str)}")
        output.line(f"  # {': '.join(filter(None, (each.layer, each.file)))}", "dim")
    if not shown:
        output.line("Every setting has its default. `--defaults` lists them.")
    _print(list(source.diagnostics))
    return 0


def validate(target: Target) -> int:
    diagnostics = layers.read_layers(target.agent if target.agent and target.agent.is_dir() else None).diagnostics
    if all(each.level != "fatal" for each in diagnostics):
        log.disabled = True
        try:
            diagnostics = [each for agent in load_agent(target.agent).tree() for each in agent.diagnostics]
        except SetupError as error:
            diagnostics.append(about("", error, "fatal"))
    if not (target.agent or project.redirected_config()):  # It is not trusted, and parsing it runs nothing.
        diagnostics += layers.folder_only(Path.cwd()).diagnostics
    return _conclude(target, diagnostics)


def edit(target: Target, *, for_all: bool) -> int:
    path, editor = file_to_change(target, for_all=for_all), os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if target.json:
        output.json({"file": str(path)})
        return 0
    if not (editor and sys.stdin.isatty()):
        output.data(str(path))
        return 0
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if status := subprocess.run(f"{editor} {shlex.quote(str(path))}", shell=True, stdout=output.stdout).returncode:
        raise UsageError(f"The editor {editor} ended with status {status}. Correct VISUAL or EDITOR.")
    return _conclude(target, layers.read_file(path).diagnostics if path.exists() else [])


def set_value(target: Target, key: str, text: str, *, for_all: bool) -> None:
    from headrace.config.editing import set_key

    path = file_to_change(target, for_all=for_all)
    value = set_key(path, key, text, for_all=for_all)
    value = masked(value, key.rpartition(".")[2], ".env." in key or ".headers." in key)
    if _is_untrusted(target, for_all=for_all):
        output.note("It has no effect until you run `headrace trust` here.")
    if target.json:
        output.json({"file": str(path), "key": key, "value": value})
    else:
        output.line(f"{path}: {key} = {json.dumps(value, ensure_ascii=False, default=str)}")


def _file(target: Target, *, for_all: bool) -> Path:
    if for_all:
        return project.global_config()
    folder = (target.agent or Path()).resolve()
    return project.redirected_config() or find(folder, project.CONFIG) or folder / project.CONFIG


def _is_untrusted(target: Target, *, for_all: bool) -> bool:
    return not (for_all or target.agent or project.redirected_config() or trust.is_trusted(Path()))


def file_to_change(target: Target, *, for_all: bool) -> Path:
    path = _file(target, for_all=for_all)
    if _is_untrusted(target, for_all=for_all) and not Path(os.path.realpath(path)).is_relative_to(path.parent):
        raise UsageError(f"{path} is a link out of a folder that is not trusted. Remove it, or run `headrace trust`.")
    return path


def _defaults(section: msgspec.Struct, prefix: str, taken: list[str]) -> list[Setting]:
    found = []
    for name, kind in fields(type(section)).items():
        key, value = prefix + name, getattr(section, name)
        if is_section(kind):
            found += _defaults(value, f"{key}.", taken)
        elif not any(f"{each}.".startswith(f"{key}.") for each in taken):
            found.append(Setting(key, msgspec.to_builtins(value), "default", ""))
    return found


def _conclude(target: Target, diagnostics: list[Diagnostic]) -> int:
    ok = all(each.level == "warning" for each in diagnostics)
    if target.json:
        output.json({"ok": ok, "diagnostics": diagnostics})
    else:
        _print(diagnostics)
        output.write("The settings are valid.\n" * ok, colour="green")
    return 0 if ok else SetupError.exit_code


def _print(diagnostics: list[Diagnostic]) -> None:
    for each in diagnostics:
        output.line(f"{each.level}: {each}", "yellow" if each.level == "warning" else "red")
