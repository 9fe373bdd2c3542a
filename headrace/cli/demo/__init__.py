"""`demo`: an agent repairs a failing test, and its executor is killed on the way."""

from headrace.cli.demo.show import demo

__all__ = ["demo"]
