"""Turn-taking among the tasks of one process."""

import asyncio
from weakref import WeakValueDictionary


class KeyedLock:
    """`async with lock(key)` admits one task for each key, in the order in which they came."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    def __call__(self, key: object) -> asyncio.Lock:
        """It lasts for as long as a task holds it or waits for it."""
        return self._locks.setdefault(key, asyncio.Lock())
