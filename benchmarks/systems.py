"""The systems that are compared, and how each is started."""

import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

WORK = Path(__file__).with_name(".work")
"""`make bench` installs the peers here."""


class BenchmarkError(Exception):
    """A system could not be measured."""


@dataclass(frozen=True, slots=True)
class Server:
    command: list[str | Path]
    env: dict[str, str]
    """For the server and the worker."""


@dataclass(frozen=True, slots=True)
class System:
    title: str
    role: Literal["floor", "headrace", "peer", "control"]
    """Headrace is set against the best of the peers, and against each control on its own."""
    worker: tuple[str, ...]
    """A module of `benchmarks.workers`, and its arguments."""
    venv: str | None = None
    server: Callable[[Path], Server] | None = None
    """Given the data folder."""

    @property
    def command(self) -> list[str | Path]:
        python = _installed(f"venvs/{self.venv}/bin/python") if self.venv else sys.executable
        return [python, "-m", f"benchmarks.workers.{self.worker[0]}", *self.worker[1:]]


def _restate_server(data: Path) -> Server:
    """Its defaults, but on loopback, and with no telemetry and no web interface."""
    binary = _installed("npm/node_modules/@restatedev/restate-server-linux-*/bin/restate-server")
    node, admin, ingress = _free_addresses(3)
    env = {
        "RESTATE_DISABLE_TELEMETRY": "true",
        "RESTATE_LISTEN_MODE": "tcp",
        "RESTATE_BIND_IP": "127.0.0.1",
        "RESTATE_ADVERTISED_HOST": "127.0.0.1",
        "RESTATE_BIND_ADDRESS": node,
        "RESTATE_ADVERTISED_ADDRESS": f"http://{node}/",
        "RESTATE_ADMIN__BIND_ADDRESS": admin,
        "RESTATE_ADMIN__DISABLE_WEB_UI": "true",
        "RESTATE_INGRESS__BIND_ADDRESS": ingress,
        "BENCH_ADMIN_URL": f"http://{admin}",
        "BENCH_INGRESS_URL": f"http://{ingress}",
    }
    return Server([binary, "--base-dir", data, "--no-logo"], env)


def _installed(pattern: str) -> Path:
    for path in WORK.glob(pattern):
        return path
    raise BenchmarkError(f"{WORK / pattern} is missing. `make bench` installs it.")


def _free_addresses(count: int) -> list[str]:
    with ExitStack() as held:
        listeners = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]


SYSTEMS = {
    "floor": System("Plain loop, not durable", "floor", ("floor",)),
    "headrace": System("Headrace", "headrace", ("on_headrace",)),
    "langgraph": System("LangGraph, SQLite", "peer", ("on_langgraph",), "langgraph"),
    "restate": System("Restate, openai SDK", "peer", ("on_restate", "openai"), "restate", _restate_server),
    "restate-aiohttp": System("Restate, aiohttp", "control", ("on_restate", "aiohttp"), "restate", _restate_server),
}
