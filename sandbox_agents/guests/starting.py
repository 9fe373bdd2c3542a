"""The command that starts a guest, and whose input and output are then its first process's."""

import msgspec

from headrace.sandbox_agents.guests.mounts import mounts_of
from headrace.sandbox_agents.layout import Layout
from headrace.sandbox_agents.wire import Guest, Machine, Mount

_OWN_MIB = 128
_OWN_PROCESSES = 16
_CONTAINER = """--rm --interactive --pull=never --log-driver=none --no-healthcheck --read-only --workdir=/
    --cap-drop=ALL --security-opt=no-new-privileges --security-opt=label=disable --label=headrace.sandbox=true"""


def command_for(layout: Layout, guest: Guest) -> list[str]:
    """The first process holds a run to its limits and says so. These wider ones hold if a command gets round it."""
    spec, mounts = layout.spec, mounts_of(layout, guest)
    if guest.is_machine:
        memory_mib = spec.limits.memory_mib + 2 * _OWN_MIB
        machine = Machine(guest.image, guest.inside, mounts, memory_mib, spec.deny_network, spec.proxy)
        return [*guest.command, msgspec.json.encode(machine).decode()]
    return [
        *guest.command,
        *_CONTAINER.split(),
        f"--memory={2 * spec.limits.memory_mib + _OWN_MIB}m",
        f"--pids-limit={2 * spec.limits.processes + _OWN_PROCESSES}",
        *(["--network=none"] if spec.deny_network else []),
        *map(_option, mounts),
        f"--entrypoint={guest.inside[0]}",
        guest.image,
        *guest.inside[1:],
    ]


def _option(mount: Mount) -> str:
    """The engine reads this as a line of CSV."""
    source, target = (path.replace('"', '""') for path in (mount.source, mount.target))
    return f'--mount=type=bind,"source={source}","target={target}"' + ("" if mount.writable else ",readonly")
