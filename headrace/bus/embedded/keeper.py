"""The keeper: runs a nats-server until its last user is gone, however that user ended.

Users hold a shared lock on one file, which the kernel releases even after kill -9. The keeper waits for
the exclusive lock. It runs as a script, with the standard library only, so that it starts fast.

    keeper.py USERS_LOCK SERVER ARGUMENT...
"""

import _thread
import ctypes
import fcntl
import os
import signal
import sys
import time
from contextlib import suppress

_PR_SET_PDEATHSIG = 1
_STOP_SECS = 10
ROOM_BYTES = 8 << 20
_LOOK_SECS = 0.5
BALLAST = "ballast"
_BALLAST_BYTES = 12 << 20
_LOW_BYTES = 1 << 30
_WEIGH_SECS = 5


def main(users_lock: str, *command: str) -> None:
    # Leave the user that started this, which then has no child to wait for and no signals to share.
    if os.fork():
        return
    os.setsid()

    keeper = os.getpid()
    heard, said = os.pipe()
    server = os.fork()
    if not server:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == keeper:
            os.dup2(said, 2)
            os.execv(command[0], command)
        os._exit(1)
    os.close(said)

    signal.signal(signal.SIGALRM, lambda *_: os.kill(server, signal.SIGKILL))
    _thread.start_new_thread(_stop_when_unused, (server, users_lock))
    _thread.start_new_thread(_keep_ballast, ())
    was_full = False
    # The log passes through here because on a full disk its file misses the one line that matters.
    for line in os.fdopen(heard, "rb"):
        with suppress(OSError):
            os.write(2, line)
        if not was_full and b"no space left on device" in line:
            was_full = True
            _thread.start_new_thread(_stop_when_there_is_room, (server,))
    os.waitpid(server, 0)
    os._exit(0)


def _stop_when_unused(server: int, users_lock: str) -> None:
    # Held until the server has stopped, so that a new user waits and then starts another.
    fcntl.flock(os.open(users_lock, os.O_RDONLY), fcntl.LOCK_EX)
    _stop(server)


def _stop_when_there_is_room(server: int) -> None:
    """A stream that failed to write takes nothing more until the server restarts, which its users see to."""
    while _free_bytes() < ROOM_BYTES:
        time.sleep(_LOOK_SECS)
    _stop(server)


def _keep_ballast() -> None:
    """On a disk that is running low, set room aside for a prune: with none, the server cannot even delete."""
    while True:
        with suppress(OSError):
            if 3 * _BALLAST_BYTES < _free_bytes() < _LOW_BYTES:
                with os.fdopen(os.open(BALLAST, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                    file.write(os.urandom(_BALLAST_BYTES))  # Some file systems store zeros in no room.
        time.sleep(_WEIGH_SECS)


def _free_bytes() -> int:
    disk = os.statvfs(".")
    return disk.f_bavail * disk.f_frsize


def _stop(server: int) -> None:
    os.kill(server, signal.SIGTERM)
    signal.alarm(_STOP_SECS)


if __name__ == "__main__":
    main(*sys.argv[1:])
