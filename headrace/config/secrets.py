"""Settings name a secret as `${VAR}`. Only the host that uses one reads its value."""

import os
import re

from headrace.errors import SetupError

REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")


def has_reference(text: str) -> bool:
    return any(not match[1] for match in REFERENCE.finditer(text))


def expand(text: str) -> str:
    """Fill in `${VAR}` and `${VAR:-fallback}` from the environment. `$${VAR}` stays as the text `${VAR}`."""

    def value(match: re.Match[str]) -> str:
        escaped, name, fallback = match.groups()
        if escaped:
            return match[0][1:]
        if found := os.environ.get(name):
            return found
        if fallback is None:
            raise SetupError(f"The variable {name} is not set on this host. Export it, or put it in `.env`.")
        return fallback

    return REFERENCE.sub(value, text)
