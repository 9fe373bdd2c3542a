"""The model caller."""

from headrace.actors.model.actor import start

__all__ = ["start"]
