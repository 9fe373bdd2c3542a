"""Which files are taken to hold secrets. They stay off the bus, and out of a command's sight."""

import os
import re

NKEY_SEED = re.compile(r"SU[A-Z2-7]{56}")

_KEY_FILES = (".nk", ".creds")
_KEY_FILE_CHARS = 1 << 16
_TEMPLATES = (".example", ".sample", ".template", ".dist")


def is_env_file(name: str) -> bool:
    name = name.lower()
    return name in (".env", ".envrc") or (name.startswith(".env.") and not name.endswith(_TEMPLATES))


def holds_secrets(file: "os.PathLike[str]") -> bool:
    """Other programs have files that end as a NATS key's do, so those are looked into."""
    name = os.path.basename(file)  # noqa: PTH119 - the sandbox asks this of every file in a folder.
    if not (name.lower().endswith(_KEY_FILES) and os.path.isfile(file)):  # noqa: PTH113
        return is_env_file(name)
    try:
        with open(file, errors="replace") as text:  # noqa: PTH123
            return is_env_file(name) or bool(NKEY_SEED.search(text.read(_KEY_FILE_CHARS).replace("\0", "")))
    except OSError:
        return True
