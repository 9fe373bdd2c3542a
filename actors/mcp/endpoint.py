"""How to reach a server, whatever its transport."""

from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from headrace.config.secrets import REFERENCE, expand
from headrace.errors import HeadraceError
from headrace.messages.mcp import McpServer
from headrace.sandbox_agents.wire import Spec

MAX_MESSAGE_BYTES = 8 << 20

_HIDDEN = "[hidden]"
_TELLING_CHARS = 6
"""A shorter value would be found in any text."""


class ServerError(HeadraceError):
    """A server cannot be used. That costs its tools and nothing else."""


class Secrets:
    """What a server was given, so that it can be taken out of what the server says."""

    def __init__(self) -> None:
        self._values: set[str] = set()

    def expand(self, text: str) -> str:
        self.add(expand(match[0]) for match in REFERENCE.finditer(text) if not match[1])
        return expand(text)

    def add(self, values: Iterable[str]) -> None:
        self._values.update(value.strip() for value in values if len(value.strip()) >= _TELLING_CHARS)

    def hide(self, text: str) -> str:
        for value in sorted(self._values, key=len, reverse=True):
            text = text.replace(value, _HIDDEN)
        return text

    def hide_within(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.hide_within(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hide_within(item) for item in value]
        return self.hide(value) if isinstance(value, str) else value


@dataclass(frozen=True, slots=True)
class Endpoint:
    name: str
    server: McpServer
    transport: Callable[[Secrets], AbstractAsyncContextManager[Any]]
    """Opens the SDK's pair of streams. It is called only after the SDK has been imported."""
    idle_secs: float = 600
    sandbox: Spec | None = None
    """A server that was started in another one is not used again."""
