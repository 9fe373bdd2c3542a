"""Test an agent on the real stack, with only the model scripted."""

from headrace.testing.model import ScriptedModel
from headrace.testing.script import Raw, Reply, Request, Script, call
from headrace.testing.stack import Stack, start_stack

__all__ = ["Raw", "Reply", "Request", "Script", "ScriptedModel", "Stack", "call", "start_stack"]
