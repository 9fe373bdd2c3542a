"""Which executors of a pool are alive, as far as one of them can tell. It has no I/O and no clock.

Silence is counted in this executor's own beats, and only in those that came back from the server. So an executor
that was frozen or cut off, or whose server was away, does not take the others for dead.
"""

import math
from collections.abc import Iterable
from hashlib import sha256

from headrace.messages.presence import Presence

SILENT_BEATS = 6


class Roster:
    def __init__(self, own_id: str) -> None:
        self.deaf_beats = 0
        """How many of its own beats in a row have not come back."""
        self._own_id = own_id
        self._echoed = False
        self._beats = 0
        self._listening_since = 0
        self._heard: dict[str, tuple[Presence, int]] = {}

    @property
    def peers(self) -> list[Presence]:
        return [peer for peer, _ in self._heard.values() if peer.state != "gone"]

    def hear(self, presence: Presence) -> None:
        if presence.id == self._own_id:
            self._echoed = True
        elif presence.home and presence.state != "standby":
            known = self.at(presence.home)
            # A farewell can come after the first beat of the standby that took over.
            if presence.state != "gone" or known is None or known.id == presence.id:
                self._heard[presence.home] = presence, self._beats

    def beat(self) -> None:
        echoed, self._echoed = self._echoed, False
        self.deaf_beats = 0 if echoed else self.deaf_beats + 1
        self._beats += echoed
        self._heard = {home: heard for home, heard in self._heard.items() if not self._is_past(heard[1])}

    def start_over(self) -> None:
        """After a lost connection. The others may have lost theirs too, so each gets its full time again."""
        self._listening_since = self._beats
        self._heard = {home: (peer, self._beats) for home, (peer, _) in self._heard.items()}

    def at(self, home: str) -> Presence | None:
        """The executor that works on that data folder."""
        peer, _ = self._heard.get(home, (None, 0))
        return peer if peer and peer.state != "gone" else None

    def is_gone(self, home: str) -> bool:
        """One that was never heard is gone only once there has been time to hear it."""
        return self.at(home) is None if home in self._heard else self._is_past(self._listening_since)

    def _is_past(self, beat: int) -> bool:
        return self._beats - beat >= SILENT_BEATS


def heirs(run: str, executors: Iterable[Presence]) -> list[Presence]:
    """Who takes a run that has lost its home, the first choice first.

    This is rendezvous hashing: all who know the same executors agree, so a run's parallel calls stay together, and
    the runs of a dead executor are spread in proportion to capacity.
    """

    def rank(executor: Presence) -> tuple[bool, float]:
        draw = int.from_bytes(sha256(f"{run} {executor.home}".encode()).digest()[:6]) + 1
        return bool(executor.trouble), -math.log(draw / 2**48) / (executor.capacity or 1)

    return sorted((executor for executor in executors if executor.state == "up"), key=rank)
