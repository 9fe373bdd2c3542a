"""The embedded server: one nats-server for each data folder, alive for exactly as long as it has users."""

from headrace.bus.embedded.server import EmbeddedServer

__all__ = ["EmbeddedServer"]
