"""The real sandbox process on a poorer host: `launcher.py UID NAMESPACES LANDLOCK_ABI [DENIED_CALL...]`."""

import errno
import os
import sys

from headrace.sandbox_agents import service
from headrace.sandbox_agents.linux import kernel, landlock, seccomp

uid, namespaces, abi = map(int, sys.argv[1:4])
abi = min(abi, landlock.abi())
landlock.abi = lambda: abi
os.environ["PATH"] = "/usr/local/bin:/usr/bin:/bin"
if uid != os.getuid():
    # The ordinary user may be unable to read this Python, so all that it loads late is loaded now.
    import array  # noqa: F401
    import encodings.idna  # noqa: F401

    os.environ["HOME"] = "/nonexistent"
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)
    kernel.prctl(kernel.PR_SET_DUMPABLE, 1)
if not namespaces:
    kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    seccomp.install([seccomp.Rule(call, seccomp.fail(errno.EPERM)) for call in ("unshare", *sys.argv[4:])])
service.main()
