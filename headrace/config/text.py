"""Finding and reading files as people save them."""

import os
import stat
from pathlib import Path

from headrace.errors import SetupError

MAX_FILE_BYTES = 1 << 20


def find(folder: Path, name: str) -> Path | None:
    """The entry called `name`, in any letter case, since a skipped file could drop a restriction."""
    found = sorted(path for path in folder.iterdir() if path.name.lower() == name)
    if len(found) > 1:
        raise SetupError(f"{folder} holds both {found[0].name} and {found[1].name}. Keep one of them.")
    return found[0] if found else None


def find_folder(folder: Path, name: str) -> Path | None:
    found = find(folder, name)
    if found and not found.is_dir():
        raise SetupError(f"{found} is not a folder. Make it one, or rename it.")
    return found


def read_text(path: Path) -> str:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise SetupError(f"{path} cannot be read: it is not a regular file. Put one in its place.")
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            content = file.read(MAX_FILE_BYTES + 1) or b""
        if len(content) > MAX_FILE_BYTES:
            raise SetupError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes. Shorten it.")
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise SetupError(f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from None
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from None
