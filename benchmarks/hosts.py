"""Hosts on one machine: a network namespace each, joined by veth pairs inside a world that nothing outlives."""

import os
import shutil
import subprocess
from dataclasses import dataclass

_OWN = ("--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
_SET_UP = 'mount -t tmpfs none /run && ip link set lo up && exec "$@"'
_PROBE = "ip netns add probe && ip link add name one type veth peer name two netns probe"


class NoHostsError(Exception):
    """This machine cannot make them."""


def environment() -> dict[str, str]:
    """An ordinary user's PATH often lacks `ip`."""
    return os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}


def world() -> list[str]:
    """What to put before a command to run it where it can make hosts. All its processes and links end with it."""
    for program in ("unshare", "ip"):
        if not shutil.which(program, path=environment()["PATH"]):
            raise NoHostsError(f"{program} is not installed")
    for as_root in ((), ("--user", "--map-root-user")):
        prefix = ["unshare", *as_root, *_OWN, "sh", "-c", _SET_UP, "sh"]
        tried = subprocess.run([*prefix, "sh", "-c", _PROBE], env=environment(), capture_output=True, text=True)
        if not tried.returncode:
            return prefix
    raise NoHostsError(f"network namespaces cannot be made here: {tried.stderr.strip()}")


@dataclass(frozen=True, slots=True)
class Host:
    number: int

    @property
    def name(self) -> str:
        return f"host{self.number}"

    @property
    def gateway(self) -> str:
        """The world's address on this host's link, which is all that the host can reach."""
        return f"10.77.{self.number}.1"

    @property
    def prefix(self) -> list[str]:
        return ["ip", "netns", "exec", self.name]

    def create(self) -> None:
        _ip(f"netns add {self.name}")
        _ip(f"link add name {self.name} type veth peer name eth0 netns {self.name}")
        _ip(f"address add {self.gateway}/24 dev {self.name}")
        _ip(f"-n {self.name} address add 10.77.{self.number}.2/24 dev eth0")
        _ip(f"-n {self.name} link set eth0 up")
        self.plug_in()

    def plug_in(self) -> None:
        _ip(f"link set {self.name} up")

    def unplug(self) -> None:
        """Packets are lost, and no connection is closed."""
        _ip(f"link set {self.name} down")


def _ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)
