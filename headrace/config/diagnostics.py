"""What is wrong in a file or a variable, and what that costs."""

import logging
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from headrace.errors import SetupError

log = logging.getLogger("headrace.config")

Level = Literal["warning", "error", "fatal"]
"""After an `error` the rest applies. After a `fatal` one, nothing starts."""


class Diagnostic(Struct, frozen=True):
    level: Level
    file: str
    entry: str
    message: str
    field: str | None = None
    suggestion: str | None = None

    def __str__(self) -> str:
        advice = f" Did you mean `{self.suggestion}`?" if self.suggestion else ""
        return ": ".join(filter(None, (self.file, self.entry, self.message))) + advice


def about(file: object, error: SetupError, level: Level = "error") -> Diagnostic:
    """From an error whose message may start with the file's name."""
    return Diagnostic(level, str(file), "", str(error).removeprefix(f"{file}: ").removeprefix(f"{file} "))


def closest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    by_lower = {each.lower(): each for each in known}
    return next((by_lower[each] for each in get_close_matches(word.lower(), by_lower, 1, cutoff)), None)


def refuse_fatal(diagnostics: Iterable[Diagnostic]) -> None:
    if fatal := [str(each) for each in diagnostics if each.level == "fatal"]:
        raise SetupError("\n".join([*fatal, "Correct that first: without it, the agent could do more than you meant."]))


@lru_cache(maxsize=1024)
def warn_once(diagnostic: Diagnostic) -> None:
    left_out = " It is left out." if diagnostic.level == "error" else ""
    log.warning("%s%s", diagnostic, left_out)
