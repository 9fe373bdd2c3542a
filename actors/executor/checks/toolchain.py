"""The environment and the programs that a check would get. The sandbox is asked, since they may lie in an image.

No program that is asked about is started.
"""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from shlex import quote

from headrace import ids
from headrace.actors.executor.checks.scripts import output_of
from headrace.actors.executor.hooks import Perform
from headrace.sandbox_agents.toolchains import VARIABLES

_MAX_KNOWN = 4096
_SETTLED_SECS = 2
_NAMED = " ".join(f'"${name}"' for name in VARIABLES if name != "HOME")
_SCRIPT = rf"""
shopt -s nullglob
printf '%s\n' {_NAMED}
printf '\0'
printf '%s\n' "${{VIRTUAL_ENV:-.venv}}"/lib/*/site-packages/*.{{dist-info,pth}} node_modules/* node_modules/@*/*
for path in ~/.local/lib/*/site-packages/*.{{dist-info,pth}}; do printf '%s\n' "${{path##*/}}"; done
printf '\0'
for name; do
    case $name in */*) path=$name ;; *) hash -- "$name" 2>/dev/null; path=${{BASH_CMDS[$name]}} ;; esac
    [ -f "$path" ] && paths+=("$path") || path=
    printf '%s\n' "$path"
done
printf '\0'
[ ${{#paths[@]}} = 0 ] || PATH={os.defpath} exec stat -L -c '%Z %z %d %i %s' -- "${{paths[@]}}"
"""


@dataclass(frozen=True, slots=True)
class Program:
    path: str
    digest: str


@dataclass(frozen=True, slots=True)
class Toolchain:
    environment: str
    packages: str
    """Of the names of those in the virtual environment, in the home folder and in node_modules."""
    programs: dict[str, Program]
    """By name, those that were found."""

    def identity(self, names: Iterable[str]) -> str:
        return ids.digest(ascii((self.packages, [self.programs.get(name) for name in names])).encode())[:32]


class Toolchains:
    """Reads a program again only when its inode has changed."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], str] = {}

    async def look(self, names: list[str], perform: Perform) -> Toolchain:
        said = await output_of(perform, "The toolchain", f"set -- {' '.join(map(quote, names))}{_SCRIPT}")
        environment, packages, paths, stamps = said.split(b"\0")
        found = [(name, path) for name, path in zip(names, _lines(paths), strict=False) if path]
        programs = {}
        for (name, path), stamp in zip(found, _lines(stamps), strict=False):
            if not (digest := self._known.get((path, stamp))):
                script = f"PATH={os.defpath} exec sha256sum <{quote(path)}"
                digest = (await output_of(perform, f"The program {path}", script))[:32].decode()
                if int(stamp.partition(" ")[0]) < time.time() - _SETTLED_SECS:
                    if len(self._known) == _MAX_KNOWN:
                        self._known.clear()
                    self._known[path, stamp] = digest
            programs[name] = Program(path, digest)
        return Toolchain(ids.digest(environment)[:32], ids.digest(packages)[:32], programs)


def _lines(text: bytes) -> list[str]:
    return text.decode(errors="replace").split("\n")
