"""Stand-ins for the token, signed with it: the code in a sign-in link, and the session that it is exchanged for."""

import hmac
import re
import time
from secrets import token_hex
from typing import Literal

Purpose = Literal["code", "session"]

LIFE_SECS: dict[Purpose, int] = {"code": 15 * 60, "session": 24 * 3600}

_SKEW_SECS = 60
_PASS = re.compile(r"(?P<issued_ms>[0-9]{13})\.[0-9a-f]{8}\.(?P<signature>[0-9a-f]{32})")


class Passes:
    """Any process with the same token honours them, and a new token ends them all."""

    def __init__(self, token: bytes) -> None:
        self._token = token
        self._since_ms = time.time_ns() // 1_000_000
        self._spent: set[str] = set()

    def issue(self, purpose: Purpose) -> str:
        claim = f"{time.time_ns() // 1_000_000}.{token_hex(4)}"
        return f"{claim}.{self._signature(purpose, claim)}"

    def link(self, url: str) -> str:
        """A browser sends a fragment to no server, so the code reaches no proxy's log."""
        return f"{url.rstrip('/')}/#code={self.issue('code')}"

    def is_session(self, text: str) -> bool:
        return self._holds("session", text, 0)

    def spend(self, code: str) -> bool:
        """A code from before this process is refused, since an earlier one may have taken it."""
        if code in self._spent or not self._holds("code", code, self._since_ms):
            return False
        self._spent = {code, *(each for each in self._spent if self._holds("code", each, 0))}
        return True

    def _holds(self, purpose: Purpose, text: str, since_ms: int) -> bool:
        if not (found := _PASS.fullmatch(text)):
            return False
        issued_ms = int(found["issued_ms"])
        is_current = issued_ms >= since_ms and -_SKEW_SECS < time.time() - issued_ms / 1000 < LIFE_SECS[purpose]
        return hmac.compare_digest(found["signature"], self._signature(purpose, text.rpartition(".")[0])) and is_current

    def _signature(self, purpose: Purpose, claim: str) -> str:
        return hmac.new(self._token, f"{purpose} {claim}".encode(), "sha256").hexdigest()[:32]
