import asyncio
import time

import psutil

PATIENCE_SECS = 40


def wait_for(condition, secs=PATIENCE_SECS):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + secs
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


async def eventually(condition):
    async with asyncio.timeout(PATIENCE_SECS):
        while not (value := await condition()):
            await asyncio.sleep(0.01)
    return value


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def content_of(path):
    """For a file of a live process, which may have removed it since it was listed."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def bodies(client, run_id, kind):
    """The run's stored entries of one type."""
    return [entry.body for entry in client.show(run_id).entries if isinstance(entry.body, kind)]
