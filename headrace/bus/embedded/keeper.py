"""The keeper: runs a nats-server until its last user is gone, however that user ended.

Users hold a shared lock on one file, which the kernel releases even after kill -9. The keeper waits for
the exclusive lock. It runs as a script, with the standard library only, so that it starts fast.

    keeper.py USERS_LOCK SERVER ARGUMENT...
"""

import ctypes
import fcntl
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1
_STOP_SECS = 10


def main(users_lock: str, *command: str) -> None:
    # Leave the user that started this, which then has no child to wait for and no signals to share.
    if os.fork():
        return
    os.setsid()

    keeper = os.getpid()
    signal.signal(signal.SIGCHLD, lambda *_: os._exit(0) if os.waitpid(-1, os.WNOHANG)[0] else None)
    server = os.fork()
    if not server:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == keeper:
            os.execv(command[0], command)
        os._exit(1)

    # Held until the server has stopped, so that a new user waits and then starts another.
    fcntl.flock(os.open(users_lock, os.O_RDONLY), fcntl.LOCK_EX)
    os.kill(server, signal.SIGTERM)
    signal.signal(signal.SIGALRM, lambda *_: os.kill(server, signal.SIGKILL))
    signal.alarm(_STOP_SECS)
    while True:
        signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
