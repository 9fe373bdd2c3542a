"""What commands may do: an executor's ceiling, or a revision's wish."""

from typing import Annotated, Literal

from msgspec import Meta

from headrace.messages.base import Data

_Root = Annotated[str, Meta(pattern=r"\A[/~][^\x00]*\Z")]
_Secs = Annotated[float, Meta(gt=0, le=30 * 24 * 3600)]
_Mebibytes = Annotated[int, Meta(ge=1, le=1 << 30)]


class SandboxPolicy(Data, frozen=True, forbid_unknown_fields=True):
    """`[sandbox]`"""

    backend: Literal["default", "local"] = "default"
    """`local` runs commands with no confinement."""
    deny_network: bool = True
    """`false` gives commands the host's network, its loopback included."""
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

    def under(self, ceiling: "SandboxPolicy") -> "SandboxPolicy":
        """The stricter of the two, key by key."""
        may_read = ceiling.readable_roots + ceiling.writable_roots
        return SandboxPolicy(
            backend=self.backend if self.backend == ceiling.backend else "default",
            deny_network=self.deny_network or ceiling.deny_network,
            readable_roots=tuple(root for root in self.readable_roots if root in may_read),
            writable_roots=tuple(root for root in self.writable_roots if root in ceiling.writable_roots),
            guard_workspace=self.guard_workspace or ceiling.guard_workspace,
            timeout_secs=min(self.timeout_secs, ceiling.timeout_secs),
            max_timeout_secs=min(self.max_timeout_secs, ceiling.max_timeout_secs),
            idle_secs=min(self.idle_secs, ceiling.idle_secs),
            max_output_bytes=min(self.max_output_bytes, ceiling.max_output_bytes),
            max_processes=min(self.max_processes, ceiling.max_processes),
            max_memory_mib=min(self.max_memory_mib, ceiling.max_memory_mib),
            max_file_mib=min(self.max_file_mib, ceiling.max_file_mib),
        )
