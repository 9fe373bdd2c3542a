"""Colour themes. Commands name a colour, and the theme says what the terminal gets for it."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rich.color import ColorSystem
from rich.errors import StyleSyntaxError
from rich.style import Style

from headrace.bus.embedded.home import home
from headrace.config.text import read_text
from headrace.errors import SetupError

VARIABLE = "HEADRACE_THEME"
_CODE = "code"
"""The key that names a Pygments style."""

_COLOURS = ("red", "green", "yellow", "blue", "magenta", "cyan", "dim")
_DEFAULT = {name: name for name in _COLOURS} | {_CODE: "ansi_dark"}
_BUILT_IN: dict[str, dict[str, str]] = {
    "default": {},
    "light": {"green": "color(28)", "yellow": "color(130)", "cyan": "color(24)", _CODE: "ansi_light"},
    "colourblind": {"red": "bold color(208)", "green": "color(39)", "yellow": "color(227)", "cyan": "color(252)"},
    "mono": dict.fromkeys(_COLOURS, "none") | {"red": "bold", "yellow": "bold", "dim": "dim", _CODE: "none"},
}


@dataclass(frozen=True, slots=True)
class Theme:
    name: str
    styles: Mapping[str, Style]
    code: str | None

    def paint(self, text: str, colour: str) -> str:
        return styled(text, self.styles[colour])


def styled(text: str, style: Style) -> str:
    exact = os.environ.get("COLORTERM") in ("truecolor", "24bit")
    return style.render(text, color_system=ColorSystem.TRUECOLOR if exact else ColorSystem.EIGHT_BIT)


def names() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *_own()]))


def chosen() -> str:
    saved = read_text(_choice()) if _choice().is_file() else ""
    return os.environ.get(VARIABLE, "").strip() or saved.strip() or "default"


def choose(name: str) -> None:
    """For every later command too."""
    theme = load(name)
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    _choice().write_text(f"{theme.name}\n")


def load(name: str = "default") -> Theme:
    name = name.lower()
    if name not in names():
        raise SetupError(f"There is no theme {name!r}. The themes are: {', '.join(names())}.")
    table = _DEFAULT | (_read(_own()[name]) if name in _own() else _BUILT_IN[name])
    code = table.pop(_CODE)
    return Theme(
        name, {colour: Style.parse(words) for colour, words in table.items()}, None if code == "none" else code
    )


def _choice() -> Path:
    return home() / "theme"


def _own() -> dict[str, Path]:
    files = sorted(home().glob("themes/*"))
    return {
        path.stem.lower(): path for path in files if path.suffix.lower() == ".toml" and path.stem.lower() != "default"
    }


def _read(path: Path) -> dict[str, str]:
    from pygments.styles import get_all_styles

    try:
        table = {key.lower(): str(value).lower() for key, value in tomllib.loads(read_text(path)).items()}
        for key, value in table.items():
            if key not in _DEFAULT:
                raise SetupError(f"{path}: a theme has no key `{key}`. The keys are: {', '.join(_DEFAULT)}.")
            if key != _CODE:
                Style.parse(value)
            elif value not in ("none", "ansi_dark", "ansi_light", *get_all_styles()):
                raise SetupError(f"{path}: Pygments has no style {value!r}. Name one such as monokai, or none.")
    except (tomllib.TOMLDecodeError, StyleSyntaxError) as error:
        raise SetupError(f'{path} is not a theme: {error}. Write lines such as red = "bold #ff5f5f".') from None
    return table
