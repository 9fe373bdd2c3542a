"""Since when a schedule has had its times. The index says so, whether or not a scheduler was up to see it."""

import asyncio

from headrace.schedules.deciding import Published, named, timing
from headrace.store.index import Index


class Releases:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._lock = asyncio.Lock()
        self._catalog = 0
        self._histories: dict[str, list[tuple[str, float]]] = {}
        self._found: dict[tuple[str, str], Published | None] = {}

    async def current(self, agent: str, name: str, through: float) -> Published | None:
        """Always as of now, so that a scheduler that was held up fires nothing that has been removed meanwhile.

        What was before `through` is of no interest.
        """
        catalog = await self._index.catalog_seq()
        async with self._lock:
            if catalog > self._catalog:
                self._catalog, self._histories, self._found = catalog, {}, {}
            if (agent, name) not in self._found:
                if agent not in self._histories:
                    self._histories[agent] = await self._index.history(agent)
                self._found[agent, name] = await self._trace(self._histories[agent], name, through)
            return self._found[agent, name]

    async def _trace(self, history: list[tuple[str, float]], name: str, through: float) -> Published | None:
        if not history:
            return None
        current, since = history[-1]
        config = (await self._index.revision(current)).config
        if (schedule := named(config, name)) is None:
            return None
        if (times := timing(config, name)) is None:
            return Published(schedule, current, None)
        for earlier, at in reversed(history[:-1]):
            if since <= through or timing((await self._index.revision(earlier)).config, name) != times:
                break
            since = at
        return Published(schedule, current, since)
