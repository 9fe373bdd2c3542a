"""A real server that has the permissions from `headrace keys`."""

import asyncio
import os
import signal
from contextlib import asynccontextmanager
from unittest.mock import patch

from headrace import Client
from headrace.bus.connection import connect
from headrace.bus.keyring import issue
from headrace.store.deployment import open_bus
from headrace.store.provisioning import provision
from tests.support.processes import NatsServer

INCLUDE = 'accounts { include "keys/accounts.conf" }'


def include_accounts(config):
    config.write_text(f"{config.read_text().removesuffix('}')}\n{INCLUDE}\n}}")


class Keyed:
    """The keys in `folder`/keys, and ways to sign in with each at `url`."""

    def __init__(self, folder, url):
        self.keys, self.url = folder / "keys", url

    def env(self, key):
        return {"NATS_URL": self.url, "NATS_NKEY": str(self.keys / f"{key}.nk")}

    @asynccontextmanager
    async def connection(self, key):
        with patch.dict(os.environ, self.env(key)):
            connection = await connect(self.url)
        async with connection:
            yield connection

    @asynccontextmanager
    async def client(self, key):
        async with self.connection(key) as connection, Client.on(connection) as client:
            yield client

    def provision(self, pools=(), bridges=(), replicas=None):
        async def work():
            async with self.connection("admin") as connection, open_bus(connection) as bus:
                return await provision(bus, "headrace", pools, bridges, replicas)

        return asyncio.run(work())


class KeyedServer(Keyed):
    def __init__(self, folder, *more_keys):
        issue(folder / "keys", "headrace", more_keys)
        self.server = NatsServer(folder)
        include_accounts(self.server.config)
        super().__init__(folder, self.server.url)

    def __enter__(self):
        self.server.start()
        return self

    def __exit__(self, *_):
        self.server.kill()

    def reload(self):
        self.server.process.send_signal(signal.SIGHUP)
