"""The folders that count when they are merely the working directory. Each is a link in the home folder."""

from contextlib import suppress
from pathlib import Path

from headrace import ids
from headrace.bus.embedded.home import home


def is_trusted(folder: Path) -> bool:
    return _link(folder).is_symlink()


def trusted() -> list[Path]:
    return sorted(link.readlink() for link in home().glob("trusted/*") if link.is_symlink())


def grant(folder: Path) -> None:
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    _link(folder).parent.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        _link(folder).symlink_to(folder.resolve())


def revoke(folder: Path) -> None:
    _link(folder).unlink(missing_ok=True)


def _link(folder: Path) -> Path:
    return home() / "trusted" / ids.key(ascii(str(folder.resolve())))
