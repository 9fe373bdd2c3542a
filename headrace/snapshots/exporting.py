"""Writing a snapshot into a folder of the user's. Its modes and links are a command's work, and are not trusted."""

from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from tempfile import mkdtemp

from msgspec import structs

from headrace.errors import UsageError
from headrace.snapshots.caches import Scanner
from headrace.snapshots.layers import Content, Directory, Item, Missing, Symlink
from headrace.snapshots.reading import Shelf
from headrace.snapshots.restoring import remove, restore

_LEADS_OUT = Missing("it is a link that could lead out of the folder")


async def export(shelf: Shelf, items: Mapping[bytes, Item], folder: Path) -> dict[bytes, str]:
    """All or nothing, into a folder that is new or empty. Returns what was left out, and why."""
    folder = folder.resolve()
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise UsageError(f"{folder} is in the way. Export into a folder that is new or empty.")
    made = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    draft = Path(mkdtemp(prefix=".export-", dir=folder))
    try:
        (probe := draft / "probe").mkdir()
        usual = probe.stat().st_mode & 0o777  # What the umask allows, which cannot be read without setting it.
        probe.rmdir()
        items = {path: _tamed(path, item, usual) for path, item in items.items()}
        await restore(shelf, items, Scanner(str(draft)))
        for name in list(draft.iterdir()):
            name.rename(folder / name.name)
        made = False
    finally:
        remove(folder if made else draft)
    return {path: item.why for path, item in items.items() if isinstance(item, Missing)}


def _tamed(path: bytes, item: Item, usual: int) -> Item:
    """Only the executable bit is kept, and what was for its owner alone stays so."""
    if isinstance(item, Content | Directory):
        mode = usual & (0o777 if isinstance(item, Directory) or item.mode & 0o100 else 0o666)
        return structs.replace(item, mode=mode if item.mode & 0o077 else mode & 0o700)
    return _LEADS_OUT if isinstance(item, Symlink) and _leads_out(path, item.target) else item


def _leads_out(path: bytes, target: bytes) -> bool:
    """A link may climb within the folder and then only descend. So no chain of links gets out either."""
    parts = [part for part in target.split(b"/") if part not in (b"", b".")]
    climbs = len(list(takewhile(b"..".__eq__, parts)))
    return target.startswith(b"/") or climbs > path.count(b"/") or b".." in parts[climbs:]
