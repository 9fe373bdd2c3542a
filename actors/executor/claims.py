"""An executor's claims on files and folders, which end when it dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from headrace.bus.embedded.locks import try_lock
from headrace.errors import UsageError


@contextmanager
def opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    fd = os.open(path, flags, 0o600)
    try:
        yield fd
    finally:
        os.close(fd)


@contextmanager
def claim_folder(folder: Path) -> Iterator[None]:
    """The lock is on the folder itself, so no file is left in it. Shared locks above it keep out a run in a parent."""
    with ExitStack() as held:
        try:
            free = try_lock(held.enter_context(opened(folder, os.O_RDONLY | os.O_DIRECTORY)))
        except OSError as error:
            raise UsageError(f"Cannot work in {folder}: {error.strerror}. Correct --workspace.") from None
        for parent in folder.parents:
            with suppress(OSError):
                free &= try_lock(held.enter_context(opened(parent)), fcntl.LOCK_SH)
        if not free:
            raise UsageError(
                f"Another run is working in {folder}, or in a folder above or below it. "
                "Wait for that run, or give this one a Git worktree of its own."
            )
        yield
