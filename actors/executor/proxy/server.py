"""One socket for each list of hosts and credentials. A sandbox is led to its own, and cannot reach another.

They are served on a thread of their own, so that a download never delays the executor's heartbeats.
"""

import asyncio
import resource
import ssl
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from threading import Thread

from headrace.actors.executor.claims import opened
from headrace.actors.executor.proxy import connections, destinations
from headrace.actors.executor.proxy.authority import Authority
from headrace.actors.executor.proxy.connections import Header, Rules, StandIn
from headrace.messages.hosts import Hosts
from headrace.sandbox_agents.wire import Proxy

_BACKLOG = 1024


class Proxies:
    def __init__(self, folder: Path, credentials: Mapping[str, tuple[Hosts, Header]]) -> None:
        self._folder = folder
        self._credentials = credentials
        self._authority = Authority()
        self._open: dict[tuple[tuple[str, ...], tuple[str, ...]], Proxy] = {}
        self._servers: list[asyncio.Server] = []
        # Each connection takes two files, and the executor needs the other half.
        self._room = asyncio.Semaphore(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
        self._closing = asyncio.Event()
        self._runner = asyncio.Runner(loop_factory=asyncio.SelectorEventLoop)
        self._loop = self._runner.get_loop()
        self._thread = Thread(target=self._run, name="headrace-proxy", daemon=True)
        self._thread.start()

    def proxy(self, hosts: tuple[str, ...], credentials: tuple[str, ...]) -> Proxy:
        key = hosts, tuple(name for name in credentials if self._credentials[name][0].among(hosts))
        if key not in self._open:
            self._open[key] = asyncio.run_coroutine_threadsafe(self._listen(*key), self._loop).result()
        return self._open[key]

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run(self) -> None:
        with self._runner:
            self._runner.run(self._closing.wait())
            for server in self._servers:
                server.close()

    async def _listen(self, hosts: tuple[str, ...], credentials: tuple[str, ...]) -> Proxy:
        (folder := self._folder / f"proxy-{len(self._servers)}").mkdir(exist_ok=True)
        stand_ins: dict[tuple[str, int], StandIn] = {}
        if credentials:
            (folder / Proxy.CERTIFICATES).write_bytes(self._authority.bundle())
            verifying = ssl.create_default_context()
            for (name, (port,)), header in map(self._credentials.__getitem__, credentials):
                stand_in = StandIn([], self._authority.context(name), verifying)
                stand_ins.setdefault((name, port), stand_in).headers.append(header)
        serve = partial(connections.serve, Rules(hosts, stand_ins, destinations.resolve), self._room)
        with opened(folder) as fd:  # The path of a Unix socket must be short.
            path = f"/proc/self/fd/{fd}/{Proxy.SOCKET}"
            self._servers.append(await asyncio.start_unix_server(serve, path, backlog=_BACKLOG))
        return Proxy(str(folder), bool(credentials))
