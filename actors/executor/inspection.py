"""Trying a sandbox: before an executor takes work, and for `headrace doctor`, which says what is left open."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from tempfile import TemporaryDirectory, mkdtemp

from msgspec.structs import replace

from headrace.actors.executor.ceiling import images, permitted
from headrace.actors.executor.folders import Folders
from headrace.actors.executor.link import Link, SandboxLostError
from headrace.actors.executor.specs import Specs
from headrace.errors import SetupError
from headrace.messages.sandbox import GUESTS, SandboxPolicy
from headrace.sandbox_agents.layout import refusal
from headrace.sandbox_agents.linux import kernel, landlock
from headrace.sandbox_agents.wire import Close, Command, Guest, Host, Proxy, Refused, Spec

_TIMEOUT_SECS = 20
_NO_PROXY = 97
_ASK_PROXY = (
    rf"; (exec 3<>/dev/tcp/127.0.0.1/{Proxy.PORT} && printf 'GET / HTTP/1.0\r\n\r\n' >&3 && read -r _ <&3)"
    f" || exit {_NO_PROXY}"
)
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


async def require_enforcement(link: Link, specs: Specs) -> None:
    """Of every backend and image that the executor permits."""
    ceiling = specs.ceiling
    for backend in permitted(ceiling):
        has_proxy = backend != "local" and bool(ceiling.allow_hosts or ceiling.setup_hosts)
        for image in images(ceiling) if backend in GUESTS else [None] * has_proxy:
            policy = replace(ceiling, backend=backend, image=image)
            await _try(link, specs, policy, Path(mkdtemp(dir=specs.provisions.scratch)))
        if backend in GUESTS:
            continue
        spec = specs.spec("", replace(ceiling, backend=backend), in_place=bool(specs.in_place))
        # With Landlock the sandbox holds with or without namespaces, so the start need not wait to learn which.
        if spec.confined and (spec.guarded or kernel.unsupported() or not landlock.abi()):
            host = await link.host()
            try:
                reason = await asyncio.to_thread(refusal, spec, host)
            except OSError as error:
                reason = f"{error.filename} cannot be guarded: {error.strerror}. Correct its mode."
            if reason:
                raise SetupError(reason)


def inspect_host(policy: SandboxPolicy | None = None) -> HostReport:
    """Blocks for a moment. It has its own thread, so it can be called where an event loop is running."""

    async def inspect() -> HostReport:
        link = Link()
        try:
            return await inspect_through(link, policy)
        finally:
            await link.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, inspect()).result()


async def inspect_through(link: Link, policy: SandboxPolicy | None = None) -> HostReport:
    policy = policy or SandboxPolicy()
    with TemporaryDirectory(prefix="headrace-doctor-") as name:
        folder = Path(name).resolve()
        try:
            with closing(Specs(policy, Folders(folder / "data"), None)) as specs:
                spec = await _try(link, specs, policy := specs.policy(policy), folder)
            report = _describe_guest(policy, spec.guest) if spec.guest else _describe(await link.host())
        except SetupError as error:
            return HostReport(False, str(error))
    if not spec.confined:
        return HostReport(True, "`local`: commands are not confined.", ("All that this user can reach.",))
    network = "No network." if policy.deny_network else "The network is open."
    if policy.allow_hosts:
        network = f"The network is limited to {', '.join(policy.allow_hosts)}."
    return HostReport(True, f"{report.summary} {network}", report.left_open)


async def _try(link: Link, specs: Specs, policy: SandboxPolicy, folder: Path) -> Spec:
    """Run a command that must work in its workspace, and must not get at a file beside it."""
    policy = replace(policy, allow_hosts=policy.allow_hosts + policy.setup_hosts, env={})
    spec = await asyncio.to_thread(specs.spec, "", policy, in_place=False)
    spec = replace(spec, workspace=f"{folder}/workspace", private=f"{folder}/private", readable=(), writable=())
    for each in (spec.workspace, spec.home, spec.tmp, spec.shm):
        Path(each).mkdir(parents=True)
    (outside := folder / "outside").write_text("secret")
    before, target = outside.stat(), quote(str(outside))
    escape = f"(cat {target}; echo >>{target}; chmod 0 {target}) 2>/dev/null; " * spec.confined
    trial = Command(f'{escape}echo ran >f && read -r word <f && echo "$word"{_ASK_PROXY * bool(spec.proxy)}')
    try:
        answer = await link.perform(str(folder), spec, trial, _TIMEOUT_SECS, lambda _: None)
        await link.perform(str(folder), spec, Close(), _TIMEOUT_SECS, lambda _: None)
    except SandboxLostError:
        raise SetupError("The sandbox process died during a trial command.") from None
    if isinstance(answer, Refused):
        raise SetupError(answer.error)
    if answer.exit_code == _NO_PROXY:
        raise SetupError(
            "Commands cannot reach the proxy on this host, so `allow_hosts` and `setup_hosts` cannot work. Allow user "
            "namespaces, or in a container the system call pidfd_getfd, or remove those lists from [sandbox]."
        )
    if answer.exit_code or answer.text.partition("[")[0] != "ran\n" or outside.stat().st_ctime_ns != before.st_ctime_ns:
        raise SetupError(f"A trial command did not run, or was not confined. It printed: {answer.text}")
    return spec


def _describe_guest(policy: SandboxPolicy, guest: Guest) -> HostReport:
    if guest.is_machine:
        return HostReport(True, f"A microsandbox virtual machine of {policy.image}.")
    return HostReport(True, f"A container of {policy.image}, run by {guest.command[0]}.")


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
