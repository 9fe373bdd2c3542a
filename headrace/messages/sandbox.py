"""What commands may do: an executor's ceiling, or a revision's wish."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from headrace.messages.base import Data
from headrace.messages.hosts import EXACT_PATTERN, HOST_PATTERN, ExactHost, HostEntry, Hosts

_Root = Annotated[str, Meta(pattern=r"\A[/~][^\x00]*\Z")]
_Secs = Annotated[float, Meta(gt=0, le=30 * 24 * 3600)]
_Mebibytes = Annotated[int, Meta(ge=1, le=1 << 30)]
_Text = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z", max_length=32 << 10)]
_Image = Annotated[str, Meta(pattern=r"\A[^-\s\x00][^\x00]*\Z")]
_Hosts = Annotated[tuple[HostEntry, ...], Meta(max_length=256)]
_VARIABLE = r"(?a)\A[A-Za-z_]\w*\Z"
_REFERRING = r"(?a)(?<!\$)\$\{[A-Za-z_]\w*\}"
_INSIDE = r"\A(?!/|(.*/)?\.\.(/|\Z))[^\x00*]+\Z"

RULES = {
    _VARIABLE: "a variable's name, of letters, digits and _",
    _REFERRING: 'text that names a variable, as in "Bearer ${TOKEN}", so that no secret is stored',
    _INSIDE: "a file's path in the workspace, with no * or ..",
    HOST_PATTERN: "a host such as example.com, *.example.com or 10.0.0.5:8080, with no scheme or path",
    EXACT_PATTERN: "one host such as example.com or example.com:8443, with no scheme, path or *",
}
"""What each pattern means, for an error message."""

Backend = Literal["default", "container", "microsandbox", "local"]
GUESTS = ("container", "microsandbox")
"""These run an image."""


class Credential(Data, frozen=True, forbid_unknown_fields=True):
    """`[sandbox.credentials.NAME]`"""

    host: ExactHost
    """The proxy adds it to HTTPS requests for this host, which must be listed too."""
    value: Annotated[str, Meta(pattern=_REFERRING)]
    """The header's value, such as `Bearer ${TOKEN}`. With `username`, the password."""
    header: Annotated[str, Meta(pattern=r"(?a)\A[\w-]+\Z")] = "Authorization"
    """It replaces one that a command sends."""
    username: str | None = None
    """For Basic authentication, which Git uses."""

    @property
    def hosts(self) -> Hosts:
        name, ports = Hosts.parse(self.host)
        return Hosts.one(name, max(ports))


class SandboxPolicy(Data, frozen=True, forbid_unknown_fields=True):
    """`[sandbox]`"""

    LIMITS: ClassVar[tuple[str, ...]] = (
        *("timeout_secs", "max_timeout_secs", "setup_timeout_secs", "idle_secs"),
        *("max_output_bytes", "max_processes", "max_memory_mib", "max_file_mib"),
    )

    backend: Backend = "default"
    """`container` and `microsandbox` run `image`. `local` runs commands with no confinement."""
    deny_network: bool = True
    """`false` gives commands an open network, unless `allow_hosts` lists some."""
    readable_roots: tuple[_Root, ...] = ()
    """More paths to read, absolute or starting with `~`."""
    writable_roots: tuple[_Root, ...] = ()
    """More paths to write. Runs that have one share it."""
    guard_workspace: bool = True
    """In place: hide `.env` files, and keep what configures Git and Headrace as it is."""
    timeout_secs: _Secs = 120
    """For a command that names no time of its own."""
    max_timeout_secs: _Secs = 3600
    """The most that a command can ask for."""
    idle_secs: _Secs = 600
    """How long background jobs outlive the run's last call."""
    max_output_bytes: Annotated[int, Meta(ge=256, le=1 << 20)] = 32 << 10
    """What the model gets of one call."""
    max_processes: Annotated[int, Meta(ge=8, le=1 << 20)] = 1024
    """Processes and threads of one run."""
    max_memory_mib: Annotated[int, Meta(ge=64, le=1 << 30)] = 4096
    """Anonymous and shared memory of all the run's processes."""
    max_file_mib: _Mebibytes = 4096
    """The size of one file."""
    env: Annotated[dict[Annotated[str, Meta(pattern=_VARIABLE)], _Text], Meta(max_length=256)] = {}
    """Variables for commands. `${VAR}` is read on the executor's host."""
    allow_hosts: _Hosts = ()
    """Commands reach these, through a proxy, and nothing else."""
    credentials: dict[str, Credential] = {}
    """What the proxy adds to requests, so that commands never hold it."""
    image: _Image | None = None
    """For `container` and `microsandbox`."""
    setup: Annotated[tuple[_Text, ...], Meta(max_length=64)] = ()
    """Commands that install dependencies, before a run's first call and again after a move."""
    setup_hosts: _Hosts = ()
    """What only `setup` may reach."""
    setup_files: Annotated[tuple[Annotated[str, Meta(pattern=_INSIDE)], ...], Meta(max_length=256)] = ()
    """The lock files, and all else that `setup` reads. With them, its whole result is cached by their hash."""
    setup_timeout_secs: _Secs = 900
    """For each command of `setup`."""
    backends: tuple[Backend, ...] = ()
    """An executor's own: those that it permits. By default, `backend` and `default`."""
    images: tuple[_Image, ...] = ()
    """An executor's own: those that it permits besides `image`."""
    engine: Literal["auto", "podman", "docker"] = "auto"
    """An executor's own: what runs containers. `auto` takes podman if it is on `PATH`."""
