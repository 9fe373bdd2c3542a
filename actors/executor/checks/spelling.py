"""Whether a bash command is one of the checks.

It is only if its exit status must be that of the whole check. So this names what may stand around a lane's command
and which flags only change its output; a command with anything else in it is no check.
"""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass

_MAX_CHARS = 8192
_PLAIN = re.compile(r"""(?:[\w@%+=:,./ \t-]|'[^']*'|"[^"$`\\]*")+""")
_CD = re.compile(r"""cd[ \t]+(["']?)([^"'$`\\\n]+?)/?\1[ \t]*&&\s*""")
_REDIRECTS = re.compile(r"(?: (?:[12]?>&[12]|(?:[12&]?>>?) ?(?:~/|\$TMPDIR/)?[\w./-]+|< ?/dev/null)){1,4}\Z")
_STARTS = re.compile(r"(?:\A|[;&|(\n])\s*(?:(?:\w+=\S*|env|time|nohup|timeout \S+)\s+)*")


@dataclass(frozen=True, slots=True)
class _Runner:
    spellings: tuple[str, ...]
    harmless: str
    programs: tuple[str, ...]
    reports: bool = False
    """It prints something whenever it has run tests."""


_RUNNERS = (
    _Runner(
        ("pytest", "python -m pytest", "python3 -m pytest"),
        r"-[qvxs]+|-r[a-zA-Z]+|--(quiet|verbose|exitfirst|no-header|disable-warnings|(tb|color|durations)=\w+)",
        ("pytest", "python", "python3"),
        reports=True,
    ),
    _Runner(
        tuple(f"{python} -m unittest{more}" for more in (" discover", "") for python in ("python", "python3")),
        r"-[qvfb]|--(quiet|verbose|failfast|buffer)",
        ("python", "python3"),
        reports=True,
    ),
    *(
        _Runner(
            (f"cargo {verb}",),
            # Without `--locked`, Cargo may change the lock file, and that makes the check stale.
            r"-q|-v+|--(quiet|verbose|no-fail-fast|offline|locked|color=\w+)",
            ("cargo", "rustc"),
            reports=verb == "test",
        )
        for verb in ("test", "build")
    ),
    *(_Runner((f"go {verb}",), r"-v|-count=1", ("go",), reports=verb == "test") for verb in ("test", "build")),
    *(_Runner((f"{tool} test", f"{tool} run test"), "--silent", (tool, "node")) for tool in ("npm", "pnpm", "yarn")),
    *(_Runner((f"{tool} run build",), "--silent", (tool, "node")) for tool in ("npm", "pnpm", "yarn")),
)


@dataclass(frozen=True, slots=True)
class Recognised:
    command: str
    """As its lane has it."""
    spelled: str
    """The check alone, with one space between plain words."""
    line: str
    """What bash is to run in the foreground."""
    background: bool = False

    @property
    def is_redirected(self) -> bool:
        """Some of its output may not be seen."""
        return re.search(r">(?!&[12])", self.line) is not None

    @property
    def targets(self) -> list[str]:
        """The files that its output is sent to."""
        return re.findall(r"> ?(?:\./)?([\w./-]+)", self.line)


def recognise(text: str, commands: Iterable[str], workspace: str) -> Recognised | None:
    by_text = {command.strip(): command for command in commands}
    line = text.strip()
    if line in by_text:
        return Recognised(by_text[line], _normal(line), line)
    if len(line) > _MAX_CHARS:
        return None
    if (cd := _CD.match(line)) and cd[2] in (".", workspace):
        line = line[cd.end() :]
    if background := line.endswith("&"):
        line = line[:-1].rstrip().removeprefix("nohup ")
    core = _REDIRECTS.sub("", line).strip()
    if core in by_text:
        return Recognised(by_text[core], _normal(core), line, background)
    essence = _essence(core)
    command = next((command for command in by_text.values() if essence and _essence(command) == essence), None)
    return None if command is None else Recognised(command, _normal(core), line, background)


def resembled(text: str, commands: Iterable[str]) -> str | None:
    """The check that the author of a command which is none may have taken it for."""
    text = text[:_MAX_CHARS]
    starts = [match.end() for match in _STARTS.finditer(text)]
    for command in commands:
        runner, _ = _runner(_words(command))
        spellings = runner.spellings if runner else (command.strip(),)
        if any(text.startswith(spellings, start) for start in starts):
            return command
    return None


def always_reports(command: str) -> bool:
    runner, _ = _runner(_words(command))
    return bool(runner and runner.reports)


def programs(command: str) -> tuple[str, ...]:
    """Those that any spelling of it starts, its own first. A later one in the workspace may be one that it builds."""
    found: list[str] = []
    for start in _STARTS.finditer(command):
        words = (
            re.split(r"[;&|()<>\n]", command[start.end() :], maxsplit=1)[0].replace('"', "").replace("'", "").split()
        )
        if words and not (found and "/" in words[0].lstrip("/") and not words[0].startswith("/")):
            runner, _ = _runner(words)
            found += [words[0], *(runner.programs if runner else ())]
    return tuple(dict.fromkeys(found))


def _words(text: str) -> list[str]:
    return shlex.split(text) if _PLAIN.fullmatch(text.strip()) else []


def _normal(text: str) -> str:
    return shlex.join(_words(text)) or text


def _runner(words: list[str]) -> tuple[_Runner | None, list[str]]:
    for runner in _RUNNERS:
        for start in map(str.split, runner.spellings):
            if words[: len(start)] == start:
                return runner, words[len(start) :]
    return None, words


def _essence(text: str) -> tuple[object, ...]:
    runner, rest = _runner(_words(text))
    return (runner, *(word for word in rest if not re.fullmatch(runner.harmless, word))) if runner else tuple(rest)
