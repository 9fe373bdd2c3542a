"""Starting and finding a data folder's server."""

import fcntl
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self

from headrace.bus import EMBEDDED_NAME
from headrace.bus.credentials import new_seed, public_key
from headrace.bus.embedded.binary import find_server
from headrace.bus.embedded.locks import try_lock
from headrace.errors import SetupError

_START_SECS = 120
"""A server reads its streams before it listens."""
_POLL_SECS = 0.004
_LAUNCHES = 3
_ANY_SIZE = 1 << 50
_PORT_TRIES = 50


class EmbeddedServer:
    """A user's hold on the server. While any process has one, the server runs."""

    def __init__(self, data: Path) -> None:
        self.folder = data.absolute() / "nats"
        self.seed_file = self.folder / "user.nk"
        self._hold: IO[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.ensure()
        except BaseException:
            self.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def url(self) -> str:
        return f"nats://127.0.0.1:{self._port()}"

    @property
    def seed(self) -> str:
        return self.seed_file.read_text()

    @property
    def pid(self) -> int:
        return int((self.folder / "server.pid").read_text())

    @property
    def is_running(self) -> bool:
        with suppress(FileNotFoundError), (self.folder / "server.lock").open("rb") as lock:
            return not try_lock(lock.fileno(), fcntl.LOCK_SH)
        return False

    def launch(self) -> None:
        """Take the hold, and start the server if none runs. This does not wait for it to listen."""
        try:
            self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
            if self._hold is None:
                self._hold = (self.folder / "users.lock").open("ab")
                fcntl.flock(self._hold, fcntl.LOCK_SH)
            with self._locked("start.lock"):
                if not self.is_running:
                    self._spawn()
        except OSError as error:
            self.release()
            raise SetupError(
                f"The data folder {self.folder.parent} cannot be used: {error.strerror}. Name another with --data."
            ) from None

    def ensure(self) -> None:
        """Launch the server if need be, and wait until it listens."""
        deadline = time.monotonic() + _START_SECS
        # One that was found running may have been on its way out, and a new one may lose its port.
        for _ in range(_LAUNCHES):
            self.launch()
            while self.is_running and time.monotonic() < deadline:
                if self._listens():
                    return
                time.sleep(_POLL_SECS)
        log = self.folder / "server.log"
        last_words = "".join(log.read_text(errors="replace").splitlines()[-1:])
        raise SetupError(f"The embedded nats-server did not start: {last_words} (from {log}).")

    def release(self) -> None:
        if self._hold:
            self._hold.close()
            self._hold = None

    def wait_until_stopped(self) -> None:
        """Returns once every user has released the server and its files are closed."""
        with self._locked("server.lock"):
            pass

    def _spawn(self) -> None:
        if not self.seed_file.exists():
            draft = self.seed_file.with_suffix(".new")
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                file.write(new_seed().encode())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.seed_file)
        settings = {
            "server_name": EMBEDDED_NAME,
            "host": "127.0.0.1",
            "port": _free_port(self._port()),
            "pid_file": "server.pid",
            # Left to itself, the server would keep to three quarters of what happened to be free at its start.
            "jetstream": {"store_dir": ".", "sync_interval": "always", "max_file_store": _ANY_SIZE},
            "authorization": {"users": [{"nkey": public_key(self.seed)}]},
        }
        (self.folder / "server.conf").write_text(json.dumps(settings, indent=2))
        keeper = Path(__file__).with_name("keeper.py")
        # The keeper and the server inherit the lock, so it is held until both are gone.
        with self._locked("server.lock") as lock, (self.folder / "server.log").open("wb") as log:
            subprocess.run(
                [sys.executable, "-I", "-S", keeper, "users.lock", find_server(), "-c", "server.conf"],
                cwd=self.folder,
                env={},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                check=True,
            )

    def _port(self) -> int:
        """The last port is used again, so that clients find a server that restarted."""
        with suppress(FileNotFoundError, ValueError):
            return int(json.loads((self.folder / "server.conf").read_text())["port"])
        return 0

    def _listens(self) -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port()), timeout=1) as probe:
            return probe.recv(4) == b"INFO"
        return False

    @contextmanager
    def _locked(self, name: str) -> Iterator[IO[bytes]]:
        with (self.folder / name).open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield lock


def _free_port(preferred: int) -> int:
    """A server that was just killed can let go of its lock a moment before its port."""
    for port in (*[preferred] * _PORT_TRIES, 0):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)) as probe:
            return int(probe.getsockname()[1])
        time.sleep(_POLL_SECS)
    raise SetupError("No port on 127.0.0.1 is free for the embedded server. Name a server with --nats.")
