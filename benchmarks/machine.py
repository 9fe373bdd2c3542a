"""The machine and the versions that the figures belong to."""

import os
import platform
import subprocess
from importlib.metadata import version
from pathlib import Path

import psutil

from headrace.bus.embedded.binary import find_server


def describe() -> str:
    names = (line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    processor = next(names, "").partition(":")[2].strip() or platform.machine()
    server = subprocess.run([find_server(), "--version"], capture_output=True, text=True, check=True).stdout
    return (
        f"{len(os.sched_getaffinity(0))} cores ({processor}), {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"Python {platform.python_version()}, Headrace {version('headrace')}, nats-server {server.split()[-1]}"
    )
