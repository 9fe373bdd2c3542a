"""Headrace runs AI agents on NATS JetStream, so that any process can die and the run goes on."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headrace.agent.definition import Agent
    from headrace.agent.memory import Memory
    from headrace.agent.returns import ApprovalRequest, Call, NextStep, Question
    from headrace.agent.schedules import Occasion, Schedule
    from headrace.agent.scope import CommandResult, Message, Scope
    from headrace.agent.tools import tool
    from headrace.client import BlockingClient, Client
    from headrace.errors import HeadraceError, PrunedError
    from headrace.messages.behaviour import Approval, Budget, Limits, Rule, StopWhen
    from headrace.messages.config import Pools
    from headrace.messages.history import Note, Step, ToolCall, ToolResult
    from headrace.messages.models import Endpoint
    from headrace.messages.sandbox import SandboxPolicy
    from headrace.messages.schedules import Dispatch
    from headrace.messages.start import Start
    from headrace.messages.wire import Result, Task

__all__ = [
    "Agent",
    "Approval",
    "ApprovalRequest",
    "BlockingClient",
    "Budget",
    "Call",
    "Client",
    "CommandResult",
    "Dispatch",
    "Endpoint",
    "HeadraceError",
    "Limits",
    "Memory",
    "Message",
    "NextStep",
    "Note",
    "Occasion",
    "Pools",
    "PrunedError",
    "Question",
    "Result",
    "Rule",
    "SandboxPolicy",
    "Schedule",
    "Scope",
    "Start",
    "Step",
    "StopWhen",
    "Task",
    "ToolCall",
    "ToolResult",
    "tool",
]

# Loaded on first use: the sandbox process and `--help` import this package and need none of them.
_HOMES = {
    "agent.definition": ("Agent",),
    "agent.memory": ("Memory",),
    "agent.returns": ("ApprovalRequest", "Call", "NextStep", "Question"),
    "agent.schedules": ("Occasion", "Schedule"),
    "agent.scope": ("CommandResult", "Message", "Scope"),
    "agent.tools": ("tool",),
    "client": ("BlockingClient", "Client"),
    "errors": ("HeadraceError", "PrunedError"),
    "messages.behaviour": ("Approval", "Budget", "Limits", "Rule", "StopWhen"),
    "messages.config": ("Pools",),
    "messages.history": ("Note", "Step", "ToolCall", "ToolResult"),
    "messages.models": ("Endpoint",),
    "messages.sandbox": ("SandboxPolicy",),
    "messages.start": ("Start",),
    "messages.schedules": ("Dispatch",),
    "messages.wire": ("Result", "Task"),
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"headrace.{home}"), name)
    raise AttributeError(f"module 'headrace' has no attribute {name!r}")
