"""Writing a snapshot into a folder of the user's. Its modes and links are a command's work, and are not trusted."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import mkdtemp

from msgspec import structs

from headrace.errors import UsageError
from headrace.snapshots.caches import Scanner
from headrace.snapshots.layers import Content, Directory, Item, Missing, Symlink
from headrace.snapshots.reading import Shelf
from headrace.snapshots.restoring import remove, restore

_LEADS_OUT = "it is a link that leads out of the folder"


async def export(shelf: Shelf, items: Mapping[bytes, Item], folder: Path) -> dict[bytes, str]:
    """All or nothing, into a folder that is new or empty. Returns what was left out, and why."""
    folder = folder.resolve()
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise UsageError(f"{folder} is in the way. Export into a folder that is new or empty.")
    made = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    # Nobody else can enter this until the links are checked.
    draft = Path(mkdtemp(prefix=".export-", dir=folder))
    try:
        (probe := draft / "probe").mkdir()
        usual = probe.stat().st_mode & 0o777  # What the umask allows, which cannot be read without setting it.
        probe.rmdir()
        await restore(shelf, {path: _tamed(item, usual) for path, item in items.items()}, Scanner(str(draft)))
        left_out = await asyncio.to_thread(_drop_stray_links, items, draft)
        for name in list(draft.iterdir()):
            name.rename(folder / name.name)
        made = False
    finally:
        remove(folder if made else draft)
    return left_out | {path: item.why for path, item in items.items() if isinstance(item, Missing)}


def _tamed(item: Item, usual: int) -> Item:
    """Only the executable bit is kept, and what was for its owner alone stays so."""
    if isinstance(item, Content | Directory):
        mode = usual & (0o777 if isinstance(item, Directory) or item.mode & 0o100 else 0o666)
        return structs.replace(item, mode=mode if item.mode & 0o077 else mode & 0o700)
    return item


def _drop_stray_links(items: Mapping[bytes, Item], draft: Path) -> dict[bytes, str]:
    """A link can lead out by way of others, so the file system is asked, and again after any has gone."""
    links = {path: draft / os.fsdecode(path) for path, item in items.items() if isinstance(item, Symlink)}
    dropped: dict[bytes, str] = {}
    while stray := [path for path, link in links.items() if _leads_out(link, draft)]:
        for path in stray:
            links.pop(path).unlink()
            dropped[path] = _LEADS_OUT
    return dropped


def _leads_out(link: Path, draft: Path) -> bool:
    try:
        return link.readlink().is_absolute() or not Path(os.path.realpath(link)).is_relative_to(draft)
    except RecursionError:
        return True
