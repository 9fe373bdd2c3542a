"""A command's output: its start and end for the model, and a bounded stream for whoever watches."""

import codecs

MAX_LIVE_BYTES = 1 << 20
_MASK = "***"


class Capture:
    def __init__(self, max_bytes: int, secrets: tuple[str, ...] = ()) -> None:
        self._secrets = secrets
        self._held = b""
        self._half = max_bytes // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, data: bytes | bytearray) -> str:
        """Returns what to show live. What may be the start of a secret is held back until more comes."""
        if not self._secrets:
            return self._keep(data)
        data = masked_bytes(self._held + data, self._secrets)
        starts = (secret[:n] for secret in map(str.encode, self._secrets) for n in range(1, len(secret)))
        end = len(data) - max((len(start) for start in starts if data.endswith(start)), default=0)
        self._held = data[end:]
        return self._keep(data[:end])

    def finish(self) -> str:
        return self._keep(self._held) if self._held else ""

    def _keep(self, data: bytes | bytearray) -> str:
        before, self._total = self._total, self._total + len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._half]
        if before > MAX_LIVE_BYTES:
            return ""
        return self._decoder.decode(data) + ("\n[The rest is not shown live.]\n" * (self._total > MAX_LIVE_BYTES))

    def text(self) -> str:
        left_out = self._total - len(self._head) - len(self._tail)
        gap = f"\n[{left_out:,} bytes are left out here.]\n".encode() if left_out else b""
        return (self._head + gap + self._tail).decode(errors="replace")


def masked_bytes(data: bytes, secrets: tuple[str, ...]) -> bytes:
    for secret in sorted(secrets, key=len, reverse=True):
        data = data.replace(secret.encode(), _MASK.encode())
    return data


def masked(text: str, secrets: tuple[str, ...]) -> str:
    return masked_bytes(text.encode(), secrets).decode() if secrets else text


def with_notes(text: str, notes: list[str]) -> str:
    if notes and text and not text.endswith("\n"):
        text += "\n"
    return text + "\n".join(f"[{note}]" for note in notes)
