"""The actors. `serve` hosts any of them on a connection of yours."""

from headrace.actors.hosting import KINDS, Actors, serve
from headrace.actors.site import Options

__all__ = ["KINDS", "Actors", "Options", "serve"]
