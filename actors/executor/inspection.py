"""For `headrace doctor`: try the default sandbox, and say what this host leaves open."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from tempfile import TemporaryDirectory

from headrace.actors.executor.folders import Folders
from headrace.actors.executor.link import Link, SandboxLostError
from headrace.actors.executor.specs import Specs
from headrace.errors import SetupError
from headrace.messages.sandbox import SandboxPolicy
from headrace.sandbox_agents.linux import landlock
from headrace.sandbox_agents.wire import Command, Host, Refused

_TIMEOUT_SECS = 20
_WITHOUT_NAMESPACES = (
    "stat and readlink work outside the workspace: a command can learn that a file exists, its size and its times.",
    "The host's processes are listed in /proc with their command lines, and so are its mounts and sockets.",
    "A server that a command starts listens on the host's loopback, where other programs of this host can reach it.",
    "Git's hooks and configuration and .env files cannot be guarded, so --workspace refuses a folder that has them.",
)


@dataclass(frozen=True, slots=True)
class HostReport:
    ok: bool
    summary: str
    left_open: tuple[str, ...] = ()


def inspect_host() -> HostReport:
    """Blocks for a moment. It has its own thread, so it can be called where an event loop is running."""

    async def inspect() -> HostReport:
        link = Link()
        try:
            return await inspect_through(link)
        finally:
            await link.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, inspect()).result()


async def inspect_through(link: Link) -> HostReport:
    with TemporaryDirectory(prefix="headrace-doctor-") as name:
        folders, outside = Folders(Path(name, "data").resolve()), Path(name, "outside").resolve()
        folders.open()
        folders.make_workspace("trial", None)
        folders.make_private("trial", as_user=False)
        outside.write_text("secret")
        before, target = outside.stat(), quote(str(outside))
        spec = Specs(SandboxPolicy(), folders, None).spec("trial", SandboxPolicy(), in_place=False)
        trial = f"(cat {target}; echo >>{target}; chmod 0 {target}) 2>/dev/null; echo ran >f && chmod +x f && cat f"
        try:
            host = await link.host()
            answer = await link.perform("trial", spec, Command(trial), _TIMEOUT_SECS, lambda _: None)
        except (SetupError, SandboxLostError) as error:
            return HostReport(False, str(error) or "The sandbox process died during a trial command.")
        if isinstance(answer, Refused):
            return HostReport(False, answer.error)
        if answer.text != "ran\n" or outside.stat().st_ctime_ns != before.st_ctime_ns:
            return HostReport(False, f"A trial command did not run, or was not confined. It printed: {answer.text}")
    return _describe(host)


def _describe(host: Host) -> HostReport:
    abi = host.landlock_abi
    if host.no_namespaces:
        summary = f"Landlock ABI {abi} and seccomp, without namespaces ({host.no_namespaces})."
        if abi < landlock.REFER_ABI:
            summary += " This kernel refuses renames and links from one folder to another inside the sandbox."
        return HostReport(True, summary, _WITHOUT_NAMESPACES)
    summary = f"Namespaces, Landlock ABI {abi} and seccomp." if abi >= landlock.REFER_ABI else "Namespaces and seccomp."
    sockets = ("A Unix socket that lies in a toolchain's folder or a readable root can be connected to.",)
    return HostReport(True, summary, sockets if abi < landlock.UNIX_PATH_ABI else ())
