"""A folder that lasts as long as this executor. The next one removes what a killed one left."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from secrets import token_hex

from headrace.actors.executor.claims import opened
from headrace.bus.embedded.locks import try_lock
from headrace.snapshots.restoring import remove


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as held:
        with opened(parent) as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            for other in parent.iterdir():
                remove_if_free(other)
            (folder := parent / token_hex(4)).mkdir()
            fcntl.flock(held.enter_context(opened(folder)), fcntl.LOCK_EX)
        held.callback(remove, folder)
        yield folder


def remove_if_free(folder: Path, first: str | None = None) -> None:
    """`first` is a file that says that the folder is whole."""
    try:
        with opened(folder) as fd:
            if try_lock(fd):
                if first:
                    (folder / first).unlink(missing_ok=True)
                remove(folder)
    except FileNotFoundError:
        pass
