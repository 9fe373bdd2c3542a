"""A small disk that a test can fill: a tmpfs in a mount namespace of its own."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest


class Disk:
    def __init__(self, path, pid):
        self.path = path
        """Where a command that starts with `enter` finds it."""
        self.enter = ["nsenter", f"--target={pid}", "--user", "--mount", "--preserve-credentials"]
        self.seen = Path(f"/proc/{pid}/root{path}")
        """Where the test finds it."""

    def fill(self, *, but_bytes=0):
        with (self.seen / "filler").open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(self.seen).free - but_bytes)

    def make_room(self):
        (self.seen / "filler").unlink()


@contextmanager
def small_disk(path, size_bytes):
    path.mkdir()
    script = f'mount -t tmpfs -o size={size_bytes} small "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this host refuses user namespaces")
        yield Disk(path, holder.pid)
