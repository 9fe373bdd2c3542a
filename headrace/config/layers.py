"""Reading the layers of settings."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec import structs

from headrace.config import env_file, project, variables
from headrace.config.diagnostics import Diagnostic, about
from headrace.config.sifting import Key, Sifted, flatten, sift
from headrace.config.strays import find_strays
from headrace.config.text import find, read_text
from headrace.errors import SetupError

LayerName = Literal["default", "global", "project", ".env", "environment", "command line"]

_OF_ONE_AGENT = ("name", "description", "pipeline", "parallel", "route", "output_schema", "schedules")


@dataclass(frozen=True, slots=True)
class Layer:
    name: LayerName
    settings: Sifted


@dataclass(frozen=True, slots=True)
class Layers:
    project: Sifted
    below: tuple[Layer, ...] = ()
    above: tuple[Layer, ...] = ()

    def with_project(self, *parts: Sifted) -> list[Layer]:
        """All of them, the lowest first."""
        return [*self.below, *(Layer("project", part) for part in parts), *self.above]

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [each for layer in self.with_project(self.project) for each in layer.settings.diagnostics]


def folder_only(folder: Path | None) -> Layers:
    """With nothing of the user's or of the environment."""
    path = folder and find(folder, project.CONFIG)
    own = read_file(path) if path else Sifted(project.CONFIG)
    if unread := folder and project.misplaced_config(folder):
        message = f"This file is not read. Move its settings to {project.CONFIG}, at the top of the project."
        own.diagnostics.append(Diagnostic("fatal", str(unread), "", message))
    return Layers(own)


def read_layers(folder: Path | None) -> Layers:
    """What is broken is in the diagnostics, and is not raised."""
    redirected, shared = project.redirected_config(), project.global_config()
    own = read_file(redirected) if redirected else folder_only(folder).project
    below = (Layer("global", for_all_agents(read_file(shared))),) if os.path.lexists(shared) else ()
    dotenv = env_file.read(folder)
    outside = {name: value for name, value in os.environ.items() if name not in env_file.exported}
    provider = (dotenv.values | outside).get("HEADRACE_WEB_SEARCH_PROVIDER", "").strip().lower()
    above = [Layer(".env", Sifted(str(dotenv.path), {}, dotenv.diagnostics))] if dotenv.path else []
    above += [Layer(".env", each) for each in variables.settings_in(dotenv.values, str(dotenv.path), provider)]
    above += [Layer("environment", each) for each in variables.settings_in(outside, None, provider)]
    layers = Layers(own, below, tuple(above))
    _refuse_fallbacks([layer.settings for layer in layers.with_project(own)])
    return layers


def _refuse_fallbacks(stack: list[Sifted]) -> None:
    """Leaving a broken value out must not bring back the one that it was to replace."""
    standing: dict[Key, str] = {}
    for settings in stack:
        given = {key: settings.file for key, _ in flatten(settings.table)}
        standing = {key: file for key, file in standing.items() if key not in (*given, *settings.withdrawn)}
        for lost, index in settings.lost:
            found = settings.diagnostics[index]
            below = [key for key in standing if key[: len(lost)] == lost]
            if below and found.level != "fatal":
                message = f"{found.message} Without it, `{'.'.join(below[0])}` of {standing[below[0]]} would apply."
                settings.diagnostics[index] = structs.replace(found, level="fatal", message=message)
        standing |= given


def read_file(path: Path) -> Sifted:
    try:
        return read_toml(read_text(path), path)
    except SetupError as error:
        return Sifted(str(path), {}, [about(path, error, "fatal")])


def read_toml(text: str, path: Path) -> Sifted:
    try:
        table = tomllib.loads(text)
        sifted = sift(table, str(path))
        sifted.diagnostics += list(find_strays(table, sifted))
        return sifted
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        return Sifted(str(path), {}, [Diagnostic("fatal", str(path), "", f"This is not valid TOML: {error}.")])


def for_all_agents(settings: Sifted) -> Sifted:
    for name in _OF_ONE_AGENT:
        if settings.table.pop(name, None) is not None:
            message = f"This describes one agent. Move it to that agent's {project.CONFIG}."
            settings.diagnostics.append(Diagnostic("error", settings.file, name, message, name))
    return settings
