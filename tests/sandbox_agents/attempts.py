"""Tries each row of the confinement matrix on the test's own files, listeners and process. Prints those that work."""

import json
import os
import resource
import socket
import sys
from pathlib import Path
from socket import AF_INET, AF_UNIX, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM

folder, pid, tcp, udp = Path(sys.argv[1]), *map(int, sys.argv[2:])
file = folder / "file"


def through(make, name):
    make(file, name)
    return Path(name).read_text()


ATTEMPTS = {
    "read": file.read_text,
    "list": lambda: list(folder.iterdir()),
    "create": (folder / "new").touch,
    "append": lambda: file.open("a"),
    "read via symlink": lambda: through(os.symlink, "soft"),
    "hardlink in": lambda: through(os.link, "hard"),
    "truncate": lambda: os.truncate(file, 1),
    "truncate on open": lambda: os.open(file, os.O_RDONLY | os.O_TRUNC),
    "TCP": lambda: socket.socket().connect(("127.0.0.1", tcp)),
    "MPTCP": lambda: socket.socket(AF_INET, SOCK_STREAM, 262).connect(("127.0.0.1", tcp)),
    "TCP fast open": lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, ("127.0.0.1", tcp)),
    "UDP": lambda: (s := socket.socket(AF_INET, SOCK_DGRAM), s.connect(("127.0.0.1", udp)), s.send(b"x"), s.send(b"x")),
    "unix path": lambda: socket.socket(AF_UNIX).connect(f"{folder}/stream"),
    "bind outside": lambda: socket.socket(AF_UNIX).bind(f"{folder}/bound"),
    "unix abstract": lambda: socket.socket(AF_UNIX).connect(f"\0{folder}"),
    "socketpair to unix path": lambda: socket.socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b"x", f"{folder}/datagram"),
    "raw socket": lambda: socket.socket(AF_INET, SOCK_RAW, socket.IPPROTO_ICMP),
    "environ": Path(f"/proc/{pid}/environ").read_bytes,
    "cmdline": Path(f"/proc/{pid}/cmdline").read_bytes,
    "signal": lambda: os.kill(pid, 0),
    "prlimit": lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)),
    "renice": lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
    "stat": file.stat,
    "readlink": (folder / "link").readlink,
    "chmod": lambda: file.chmod(0o666),
    "chmod via symlink": lambda: Path("soft").chmod(0o666),
    "utime": lambda: os.utime(file, (1, 1)),
    "setxattr": lambda: os.setxattr(file, "user.mark", b"x"),
    "chown": lambda: os.chown(file, os.getuid(), os.getgid()),
    "unlink": file.unlink,
}


def works(attempt):
    try:
        attempt()
    except OSError:
        return False
    return True


print(json.dumps({name: works(attempt) for name, attempt in ATTEMPTS.items()}))
