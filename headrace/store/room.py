"""Whether there is room for new work. The last of a disk or a quota is kept for the runs that have begun."""

import math
import shutil
from pathlib import Path
from time import monotonic

import msgspec

from headrace.bus.embedded import EmbeddedServer
from headrace.bus.jetstream import Bus

_KEPT_SHARE = 0.1
_MAX_KEPT_DISK_BYTES = 256 << 20
_FRESH_SECS = 1


class _Limits(msgspec.Struct):
    max_storage: int = -1


class _Use(msgspec.Struct):
    storage: int = 0
    limits: _Limits = msgspec.field(default_factory=_Limits)
    tiers: dict[str, "_Use"] = {}
    """An account can have a quota for each number of replicas."""


def disk_shortage(folder: Path) -> str | None:
    disk = shutil.disk_usage(folder)
    kept = min(_MAX_KEPT_DISK_BYTES, disk.total * _KEPT_SHARE)
    if disk.free >= kept:
        return None
    return f"The disk of {folder} is nearly full: it has {_mib(disk.free)} free, and new work needs {_mib(kept)}."


def drop_ballast(data: Path) -> None:
    """If the embedded server's disk is full, give it the room that its keeper has set aside."""
    from headrace.bus.embedded import keeper

    folder = EmbeddedServer(data).folder
    if folder.is_dir() and shutil.disk_usage(folder).free < keeper.ROOM_BYTES:
        (folder / keeper.BALLAST).unlink(missing_ok=True)


class Room:
    """The server's room: its account's quota, and its disk if it is the embedded server of `data`."""

    def __init__(self, bus: Bus, data: Path | None) -> None:
        self._bus = bus
        self._embedded = data and EmbeddedServer(data)
        self._looked_at = -math.inf
        self._shortage: str | None = None

    async def shortage(self) -> str | None:
        """What is short, as of at most a second ago."""
        if monotonic() - self._looked_at >= _FRESH_SECS:
            self._shortage = self._of_disk() or await self._of_quota()
            self._looked_at = monotonic()
        return self._shortage

    def _of_disk(self) -> str | None:
        server, url = self._embedded, self._bus.connection.connected_url
        return disk_shortage(server.folder) if server and url and server.url == url.geturl() else None

    async def _of_quota(self) -> str | None:
        account = msgspec.convert(await self._bus.api("INFO"), _Use)
        for use in (account, *account.tiers.values()):
            if 0 < (quota := use.limits.max_storage) * (1 - _KEPT_SHARE) <= use.storage:
                return f"The NATS account is nearly full: it uses {_mib(use.storage)} of its quota of {_mib(quota)}."
        return None


def _mib(size_bytes: float) -> str:
    return f"{size_bytes / 2**20:,.1f} MiB"
