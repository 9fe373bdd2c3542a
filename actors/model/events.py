"""Server-sent events, from bytes that may be split anywhere."""

from headrace.actors.model.errors import AttemptError

MAX_EVENT_BYTES = 32 << 20


class EventParser:
    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._data_bytes = 0
        self._after_cr = False

    def feed(self, received: bytes) -> list[bytes]:
        """The data of each event that these bytes complete."""
        if self._after_cr:
            received = received.removeprefix(b"\n")
        self._after_cr = received.endswith(b"\r")
        lines = received.splitlines()
        rest = b"" if not lines or received.endswith((b"\n", b"\r")) else lines.pop()
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest

        events = []
        for line in lines:
            if line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                self._data.append(line.partition(b":")[2].removeprefix(b" "))
                self._data_bytes += len(line)
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data, self._data_bytes = [], 0
        if self._data_bytes + len(self._line) > MAX_EVENT_BYTES:
            raise AttemptError(f"the reply holds an event of more than {MAX_EVENT_BYTES:,} bytes")
        return events
