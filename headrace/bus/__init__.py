"""NATS: connections, JetStream requests, ordered reads and the embedded server."""

MIN_SERVER_VERSION = (2, 10)
"""The first with `sync_interval`."""

EMBEDDED_NAME = "headrace-embedded"
"""Its one key has every right, so nobody need ask."""
