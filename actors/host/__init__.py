"""The host: runs an agent's Python tools and callbacks, from the folder that it was started with."""

from headrace.actors.host.actor import start

__all__ = ["start"]
