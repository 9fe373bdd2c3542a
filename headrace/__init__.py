"""Headrace runs AI agents on NATS JetStream, so that any process can die and the run goes on."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headrace.agent.tools import tool
    from headrace.client import BlockingClient, Client
    from headrace.errors import HeadraceError
    from headrace.messages.wire import Result, Task

__all__ = ["BlockingClient", "Client", "HeadraceError", "Result", "Task", "tool"]

# Loaded on first use: the sandbox process and `--help` import this package and need none of them.
_HOMES = {
    "BlockingClient": "client",
    "Client": "client",
    "HeadraceError": "errors",
    "Result": "messages.wire",
    "Task": "messages.wire",
    "tool": "agent.tools",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'headrace' has no attribute {name!r}")
    return getattr(import_module(f"headrace.{_HOMES[name]}"), name)
