"""The examples of programs that users put on a deployment."""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from headrace.testing import call
from tests.support.hosting import hosted
from tests.support.waiting import wait_for

EXAMPLES = Path(__file__).parents[2] / "examples"


@contextmanager
def running(example, server, out, *arguments):
    with out.open("w") as stdout:
        command = [sys.executable, EXAMPLES / example, *arguments]
        process = subprocess.Popen(command, stdout=stdout, env=os.environ | {"NATS_URL": server.url})
    try:
        yield
    finally:
        process.kill()
        process.wait()


@pytest.mark.asyncio
async def test_a_bridge_with_no_buttons_takes_decisions_as_replies(server, model, tmp_path):
    model.script = [call("request_approval", action="Ship it."), "Shipped."]
    (incoming := tmp_path / "in" / "desk").mkdir(parents=True)

    def exchange(text, expected):
        (draft := incoming / "draft").write_text(text)
        draft.rename(incoming / "message.txt")
        found = wait_for(lambda: [m for f in tmp_path.glob("out/desk/*") if (m := re.search(expected, f.read_text()))])
        wait_for(lambda: not list(incoming.iterdir()))
        return found[0][0]

    async with hosted(server.url, model) as client:
        with (
            running("own_bridge.py", server, tmp_path / "bridge.out", tmp_path),
            running("faststream_subscriber.py", server, printed := tmp_path / "subscriber.out"),
        ):
            command = await asyncio.to_thread(exchange, "Go.", r"/approve \w+")
            await asyncio.to_thread(exchange, command, "Shipped.")
            await asyncio.to_thread(wait_for, lambda: "completed: Shipped." in printed.read_text())
        (run,) = await client.runs()
    assert run.state == "completed"
