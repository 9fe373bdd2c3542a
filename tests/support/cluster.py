"""A real NATS cluster on loopback, whose nodes a test can kill, freeze and start again."""

import json
import signal
import subprocess
from contextlib import contextmanager, suppress
from urllib.request import urlopen

from headrace.bus.embedded.binary import find_server
from headrace.bus.keyring import issue
from tests.support.keys import Keyed, include_accounts
from tests.support.processes import free_port
from tests.support.waiting import wait_for


class Node:
    """One nats-server. What it says of itself comes from its monitoring port, and not through the code under test."""

    def __init__(self, folder, name):
        self.name = name
        self.port, self.route_port, self.http_port = _free_ports(3)
        self.url = f"nats://127.0.0.1:{self.port}"
        self.store, self.config, self.log = (folder / f"{name}{end}" for end in ("", ".conf", ".log"))
        self.process = None

    def configure(self, peers, settings):
        routes = [f"nats://127.0.0.1:{peer.route_port}" for peer in peers if peer is not self]
        config = {
            "server_name": self.name,
            "listen": f"127.0.0.1:{self.port}",
            "http": f"127.0.0.1:{self.http_port}",
            "log_file": str(self.log),
            "jetstream": {"store_dir": str(self.store), "sync_interval": "always"},
            "cluster": {"name": "test", "listen": f"127.0.0.1:{self.route_port}", "routes": routes},
        }
        self.config.write_text(json.dumps(config | settings))

    def start(self):
        self.process = subprocess.Popen([find_server(), "-c", self.config])

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    @contextmanager
    def frozen(self):
        """Its sockets stay open and it says nothing, like a host that lost its network."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def is_healthy(self):
        """Whether the cluster has a leader, and all of this node's streams and consumers are up to date."""
        return self._ask("healthz").get("status") == "ok"

    def streams(self):
        """Each stream that has a replica here, as this node sees it."""
        accounts = self._ask("jsz?streams=1&config=1").get("account_details") or ()
        return {stream["name"]: stream for account in accounts for stream in account.get("stream_detail") or ()}

    def leads(self, stream):
        return self.streams().get(stream, {}).get("cluster", {}).get("leader") == self.name

    def _ask(self, page):
        with suppress(OSError), urlopen(f"http://127.0.0.1:{self.http_port}/{page}", timeout=1) as response:
            return json.load(response)
        return {}


class Cluster:
    """`with Cluster(folder) as cluster:` has a leader. `settings` go into each node's configuration.

    With `keys`, it has the permissions from `headrace keys`, and `keyed` signs in.
    """

    def __init__(self, folder, size=3, *, keys=False, **settings):
        self.nodes = [Node(folder, f"n{number}") for number in range(size)]
        self.url = ",".join(node.url for node in self.nodes)
        for node in self.nodes:
            node.configure(self.nodes, settings)
        if keys:
            issue(folder / "keys", "headrace")
            self.keyed = Keyed(folder, self.url)
            for node in self.nodes:
                include_accounts(node.config)

    def __enter__(self):
        try:
            self.heal()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()

    @property
    def running(self):
        return [node for node in self.nodes if node.process]

    def leader(self, stream):
        """The node that leads the stream, once one does."""
        return wait_for(lambda: next((node for node in self.running if node.leads(stream)), None))

    def heal(self):
        """Start the nodes that are down, and wait until every one has caught up."""
        for node in self.nodes:
            if not node.process:
                node.start()
        wait_for(lambda: all(node.is_healthy() for node in self.nodes))


def _free_ports(count):
    ports = set()
    while len(ports) < count:
        ports.add(free_port())
    return ports
