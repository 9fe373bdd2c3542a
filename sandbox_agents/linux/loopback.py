"""Sockets for a cell that shares the host's network: it may listen on loopback, and connect only to itself."""

import errno
import os
import socket
import struct
import sys
from contextlib import suppress
from ipaddress import ip_address

from headrace.sandbox_agents import processes
from headrace.sandbox_agents.linux import kernel
from headrace.sandbox_agents.linux.question import Question, denied
from headrace.sandbox_agents.paths import within
from headrace.sandbox_agents.wire import Proxy

_LOOPBACK: dict[int, str] = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_HOST_AT: dict[int, slice] = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}
_ADDRESS_BYTES = 128
_CONNECT_SECS = 1


class Loopback:
    def __init__(self, writable: list[str], gate: socket.socket | None) -> None:
        self._gate = gate
        self._writable = writable
        self._listeners: dict[tuple[str, int], str] = {}
        """For each address, the socket as /proc names it."""

    def perform(self, question: Question) -> None:
        with socket.socket(fileno=os.dup(question.borrow(0))) as theirs:
            if question.call == "listen":
                self._listen(theirs, question.integer(1))
                return
            address = question.memory(1, max(0, min(question.integer(2), _ADDRESS_BYTES)))
            if int.from_bytes(address[:2], sys.byteorder) != theirs.family:
                raise denied(errno.EAFNOSUPPORT)
            if theirs.family == socket.AF_UNIX:
                self._unix(question, theirs, os.fsdecode(address[2:].partition(b"\0")[0]))
                return
            if len(address) < _HOST_AT[theirs.family].stop:
                raise denied(errno.EINVAL)
            host, port = ip_address(address[_HOST_AT[theirs.family]]), int.from_bytes(address[2:4])
            if not (host.is_loopback or host.is_unspecified):
                raise denied(errno.ENETUNREACH if question.call == "connect" else errno.EADDRNOTAVAIL)
            name = _LOOPBACK[theirs.family] if host.is_unspecified else str(host)
            if question.call == "bind":
                theirs.bind((name, port))
            elif self._gate and port == Proxy.PORT:
                _lead_to(self._gate, theirs, name)
            elif self._is_served((name, port)):
                _connect(theirs, (name, port))
            else:
                raise denied(errno.ECONNREFUSED)

    def _listen(self, theirs: socket.socket, backlog: int) -> None:
        if theirs.family == socket.AF_UNIX:
            theirs.listen(backlog)
            return
        if not ip_address(theirs.getsockname()[0]).is_loopback:
            theirs.bind((_LOOPBACK[theirs.family], 0))
        theirs.listen(backlog)
        held = _held_sockets()
        self._listeners = {address: name for address, name in self._listeners.items() if name in held}
        self._listeners[theirs.getsockname()[:2]] = os.readlink(f"/proc/self/fd/{theirs.fileno()}")

    def _is_served(self, address: tuple[str, int]) -> bool:
        """Once the cell has closed its listener, the port may be another program's."""
        return address in self._listeners and self._listeners[address] in _held_sockets()

    def _unix(self, question: Question, theirs: socket.socket, path: str) -> None:
        """Only by a path in the cell's own folders. An abstract name would be the host's."""
        if not path:
            raise denied(errno.EACCES)
        if question.call == "bind":
            # Programs pass on the name that a socket reports, so it must be theirs. Landlock checks where it leads.
            os.chdir(question.locate(kernel.AT_FDCWD, ""))
            theirs.bind(path)
        elif within(os.readlink(place := question.locate(kernel.AT_FDCWD, path)), self._writable):
            _connect(theirs, place)
        else:
            raise denied(errno.EACCES)


def _lead_to(gate: socket.socket, theirs: socket.socket, host: str) -> None:
    """The listener lasts for this one connection, so no other program of the host gets to the proxy."""
    with suppress(OSError):
        theirs.getpeername()
        return
    with socket.create_server((host, 0), family=theirs.family) as listener:
        listener.settimeout(_CONNECT_SECS)
        with suppress(BlockingIOError):
            _connect(theirs, listener.getsockname()[:2])
        while True:
            accepted, peer = listener.accept()
            with accepted:
                if peer == theirs.getsockname():
                    socket.send_fds(gate, [b"!"], [accepted.fileno()], socket.MSG_DONTWAIT)
                    return


def _connect(theirs: socket.socket, address: tuple[str, int] | str) -> None:
    """The broker serves one call at a time, so it cannot wait for ever on a listener whose queue is full."""
    option = (socket.SOL_SOCKET, socket.SO_SNDTIMEO)
    before = theirs.getsockopt(*option, 16)
    theirs.setsockopt(*option, struct.pack("ll", _CONNECT_SECS, 0))
    try:
        if code := theirs.connect_ex(address):
            raise denied(code)
    finally:
        theirs.setsockopt(*option, before)


def _held_sockets() -> set[str]:
    held = set()
    for pid in processes.descendants(os.getpid()):
        with suppress(OSError):
            for fd in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    held.add(os.readlink(f"/proc/{pid}/fd/{fd}"))
    return held
