"""What every kind of cell has: its use, its closing, and the watch on its guards."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from headrace.sandbox_agents.layout import Layout
from headrace.sandbox_agents.wire import Action, Command, Done, Refused

_GUARDED = "Git's hooks and configuration, and the agent's own files, cannot be changed."
_GIT_CONFIG_REFUSED = "could not write config file"
"""The reason that Git gives after this is "Device or resource busy", which invites another try."""

Show = Callable[[str], Awaitable[None]]


class CellBase(ABC):
    weight = 1
    """What it costs to keep while it is empty."""

    def __init__(self, layout: Layout, nursery: trio.Nursery) -> None:
        self.layout = layout
        self.calls = 0
        self.used_at = trio.current_time()
        self.closed: str | None = None
        """Why it was closed."""
        self.gone = trio.Event()
        self._nursery = nursery
        self._has_jobs = False
        self._swept: list[str] = []

    @property
    def busy(self) -> bool:
        """Whether it may have processes besides its own."""
        return self._has_jobs or self.calls > 0

    @abstractmethod
    async def opened(self) -> Refused | None: ...

    @abstractmethod
    def start_closing(self, why: str) -> None: ...

    @abstractmethod
    async def perform(self, action: Action, timeout_secs: float, stop: trio.CancelScope, show: Show) -> Done | Refused:
        """Cancelling `stop` ends the call as its timeout does."""

    @abstractmethod
    def look(self) -> None:
        """Close the cell if it is over a limit, or if a guard has fallen off."""

    async def close(self, why: str) -> None:
        self.start_closing(why)
        await self.gone.wait()

    def _look_at_guards(self) -> None:
        if path := self.layout.guards.replaced():
            self.start_closing(f"{path} was moved or replaced, and had to be guarded anew")
        if self.busy:
            self._swept = list({*self._swept, *self.layout.guards.sweep()})

    def _guard_notes(self, action: Action, text: str) -> list[str]:
        swept, self._swept = self._swept + self.layout.guards.sweep(), []
        notes = [f"{path} was moved aside. {_GUARDED}" for path in set(swept)]
        if self.layout.guards.frozen and isinstance(action, Command) and _GIT_CONFIG_REFUSED in text:
            notes.append(f"{_GUARDED} For one command, use `git -c NAME=VALUE`.")
        return notes

    def _ended(self) -> str:
        return f"Every process in the sandbox was ended, because {self.closed}."

    @staticmethod
    def _hang_up(line: trio.SocketStream) -> None:
        with suppress(OSError):
            line.socket.shutdown(socket.SHUT_WR)


def socket_pair() -> tuple[trio.SocketStream, socket.socket]:
    ours, theirs = socket.socketpair()
    return trio.SocketStream(trio.socket.from_stdlib_socket(ours)), theirs
