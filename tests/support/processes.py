"""Real `headrace` commands and a real nats-server, as processes that a test can kill."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress

from headrace.bus.embedded.binary import find_server
from tests.support.waiting import wait_for

COMMAND = [sys.executable, "-P", "-m", "headrace"]


def tuned(module, **constants):
    """In place of `COMMAND`, for a test that would otherwise sit out a real wait."""
    code = f"import runpy, {module} as m; vars(m).update({constants}); runpy.run_module('headrace', None, '__main__')"
    return [sys.executable, "-P", "-c", code]


class Cli:
    def __init__(self, folder):
        self.folder = folder
        self.env = {}
        self.started = []

    def __call__(self, *arguments, status=0, **options):
        """Run a command to its end."""
        done = subprocess.run(
            [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=90, **self._options() | options
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def spawn(self, *arguments, program=None):
        """Start a command. Its `out` and `err` are files."""
        out, err = (self.folder / f"{len(self.started)}.{name}" for name in ("out", "err"))
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(
                [*(program or COMMAND), *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                **self._options(),
            )
        process.out, process.err = out, err
        self.started.append(process)
        return process

    def serve(self, *arguments):
        return self.ready(self.spawn(*arguments))

    def ready(self, process):
        wait_for(lambda: "ready" in process.out.read_text() or process.poll() is not None)
        assert process.poll() is None, process.err.read_text()
        return process

    def stop(self):
        for process in self.started:
            process.kill()
            process.wait()

    def _options(self):
        return {"env": os.environ | self.env, "cwd": self.folder}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class NatsServer:
    """A server such as an operator runs: no key, and nobody restarts it."""

    def __init__(self, folder, **settings):
        self.port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.config = folder / f"nats-{self.port}.conf"
        jetstream = {"store_dir": str(folder / f"store-{self.port}"), "sync_interval": "always"}
        self.config.write_text(json.dumps({"host": "127.0.0.1", "port": self.port, "jetstream": jetstream} | settings))

    def start(self):
        self.process = subprocess.Popen([find_server(), "-c", self.config], stderr=subprocess.DEVNULL)
        wait_for(self._listens)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as probe:
            return probe.recv(4) == b"INFO"
