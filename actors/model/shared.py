"""The ground under the limits that hold across workers: a stream with the latest value of each subject."""

from typing import Any

from headrace.bus.jetstream import Bus
from headrace.locks import KeyedLock
from headrace.store.streams import StreamConfig


class SharedValues:
    """Made on first use, since most deployments set no such limit."""

    def __init__(self, bus: Bus, config: StreamConfig) -> None:
        self.stream: str = config["name"]
        self._bus = bus
        self._config = config
        self.in_line = KeyedLock()
        """A process asks for one of its calls at a time, in order of arrival, however many wait."""

    async def info(self, subjects: str | None = None) -> dict[str, Any]:
        """The stream's state, with the subjects in it that match, and the server's time."""
        return await self._bus.stream_info(self.stream, subjects) or await self._bus.create_stream(self._config)
