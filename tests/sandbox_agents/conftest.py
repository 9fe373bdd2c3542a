import asyncio
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from anyio.from_thread import start_blocking_portal

from headrace.actors.executor.folders import Folders
from headrace.actors.executor.link import Link
from headrace.actors.executor.specs import Specs
from headrace.messages.sandbox import SandboxPolicy
from headrace.sandbox_agents.wire import Command
from tests.sandbox_agents.programs import needs

NOBODY = 65534


class Box:
    """A sandbox process, and a folder with its data and whatever a test puts beside that."""

    def __init__(self, portal, root, uid, namespaces, abi):
        self.portal, self.root, self.uid = portal, root, uid
        self.folders = Folders(root / "data")
        self.folders.open()
        self.workspace = self.folders.workspace("run")
        self.folders.make_workspace("run", None)
        command = [
            sys.executable,
            "-I",
            str(Path(__file__).with_name("launcher.py")),
            *map(str, (uid, namespaces, abi)),
        ]

        async def start():
            return Link(command)

        self.link = portal.call(start)
        self.host = portal.call(self.link.host)
        self.namespaces = not self.host.no_namespaces

    def begin(self, action, *, run="run", timeout_secs=60, in_place=None, agent=None, show=lambda text: None, **policy):
        self.folders.make_workspace(run, None)
        self.folders.make_private(run, as_user=bool(in_place))
        if self.uid != os.getuid():
            subprocess.run(["chown", "-hR", f"--from={os.getuid()}", f"{self.uid}:{self.uid}", self.root])
        policy = SandboxPolicy(**policy)
        spec = Specs(policy, self.folders, in_place, agent.controls if agent else ()).spec(
            run, policy, in_place=bool(in_place)
        )
        action = Command(action) if isinstance(action, str) else action
        return self.portal.start_task_soon(self.link.perform, run, spec, action, timeout_secs, show)

    def __call__(self, action, **options):
        return self.begin(action, **options).result()

    def until(self, condition, secs=10):
        async def wait():
            async with asyncio.timeout(secs):
                while not condition():
                    await asyncio.sleep(0.01)

        self.portal.call(wait)


def open_box(user, namespaces, abi):
    needs("python3")
    if user == "root" and os.getuid():
        pytest.skip("the suite was not started by root")
    uid = 0 if user == "root" else os.getuid() or NOBODY
    with TemporaryDirectory(prefix="headrace-") as root, start_blocking_portal() as portal:
        box = Box(portal, Path(root).resolve(), uid, int(namespaces), abi)
        try:
            if namespaces and not box.namespaces:
                pytest.skip(f"this host refuses namespaces: {box.host.no_namespaces}")
            assert box.namespaces == namespaces
            yield box
        finally:
            portal.call(box.link.close)


def hosts(*cases):
    def name(case):
        return f"{case[0]}-{'namespaces' if case[1] else 'refused'}-abi{case[2]}".removesuffix("-abi99")

    return pytest.fixture(params=cases, ids=name)


@hosts(*((user, ns, abi) for user in ("root", "user") for ns in (True, False) for abi in (99, 4, 2)), ("user", True, 0))
def any_box(request):
    yield from open_box(*request.param)


@hosts(("root", True, 99), ("user", True, 99), ("root", False, 99), ("user", False, 4))
def main_box(request):
    yield from open_box(*request.param)


@hosts(("user", True, 99), ("user", False, 4))
def both_box(request):
    yield from open_box(*request.param)


@pytest.fixture
def box():
    yield from open_box("user", True, 99)


@pytest.fixture
def refused_box():
    yield from open_box("user", False, 99)
