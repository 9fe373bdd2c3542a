"""Entries of a list of hosts: `name`, `*.name` or an address, each with or without `:port`."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

from msgspec import Meta

_WEB_PORTS = frozenset({80, 443})
_EXACT = r"([\w-]{1,63}(\.[\w-]{1,63}){0,16}|\[[0-9A-Fa-f:.]{2,45}\])(:\d{1,5})?"

HOST_PATTERN = rf"(?a)\A(\*\.)?{_EXACT}\Z"
EXACT_PATTERN = rf"(?a)\A{_EXACT}\Z"

HostEntry = Annotated[str, Meta(pattern=HOST_PATTERN)]
ExactHost = Annotated[str, Meta(pattern=EXACT_PATTERN)]


class Hosts(NamedTuple):
    name: str
    ports: frozenset[int]

    @classmethod
    def parse(cls, entry: str) -> "Hosts":
        name, colon, port = entry.rpartition(":")
        if not (colon and port.isdigit()):
            return cls(entry.lower().strip("[]"), _WEB_PORTS)
        return cls(name.lower().strip("[]"), frozenset({int(port)}))

    @classmethod
    def one(cls, name: str, port: int) -> "Hosts":
        return cls(name, frozenset({port}))

    def among(self, entries: Iterable[str]) -> bool:
        """A `*` stands for one label or more, and never for a part of an address."""
        is_address = ":" in self.name or self.name.rpartition(".")[2].isdigit()
        ports: set[int] = set()
        for name, its_ports in map(self.parse, entries):
            if name == self.name or (name[0] == "*" and not is_address and self.name.endswith(name[1:])):
                ports |= its_ports
        return self.ports <= ports
