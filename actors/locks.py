"""Turn-taking among the tasks of one process."""

import asyncio
from collections import Counter


class KeyedLock:
    """`async with lock(key)` admits one task for each key, in the order in which they came."""

    def __init__(self) -> None:
        self._locks: dict[object, asyncio.Lock] = {}
        self._users: Counter[object] = Counter()

    def __call__(self, key: object) -> "_Turn":
        return _Turn(self, key)


class _Turn:
    __slots__ = ("_key", "_owner")

    def __init__(self, owner: KeyedLock, key: object) -> None:
        self._owner = owner
        self._key = key

    async def __aenter__(self) -> None:
        self._owner._users[self._key] += 1
        try:
            await self._owner._locks.setdefault(self._key, asyncio.Lock()).acquire()
        except BaseException:
            self._leave()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._owner._locks[self._key].release()
        self._leave()

    def _leave(self) -> None:
        self._owner._users[self._key] -= 1
        if not self._owner._users[self._key]:
            del self._owner._users[self._key], self._owner._locks[self._key]
