"""An executor's sandboxes without its bus, on any backend."""

import os
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from anyio.from_thread import start_blocking_portal
from msgspec.structs import replace

from headrace.actors.executor.folders import Folders
from headrace.actors.executor.inspection import require_enforcement
from headrace.actors.executor.link import Link
from headrace.actors.executor.specs import Specs
from headrace.messages.sandbox import SandboxPolicy
from headrace.sandbox_agents.wire import Command

_LAUNCHER = Path(__file__).parents[1] / "sandbox_agents" / "launcher.py"


class Sandboxes:
    def __init__(self, root, stack, ceiling, namespaces, denied):
        self.root, self.folders = root, Folders(root / "data")
        self.folders.open()
        self.portal = stack.enter_context(start_blocking_portal())
        self.specs = Specs(ceiling, self.folders, root / "project")
        stack.callback(self.specs.close)

        async def start():
            return Link([sys.executable, "-I", str(_LAUNCHER), str(os.getuid()), str(int(namespaces)), "99", *denied])

        self.link = self.portal.call(start)
        stack.callback(self.portal.call, self.link.close)
        self.portal.call(require_enforcement, self.link, self.specs)
        self.backend, self.workspace = ceiling.backend, self.folders.workspace("run")

    def begin(self, action, *, run="run", timeout_secs=60, in_place=False, show=lambda text: None, **wish):
        self.folders.make_workspace(run, None)
        self.folders.make_private(run, as_user=False)
        # One ceiling serves every test of a backend, and a real one with an open network grants no credential.
        credentials = wish.pop("credentials", {})
        policy = replace(self.specs.policy(replace(SandboxPolicy(self.backend), **wish)), credentials=credentials)
        spec = self.specs.spec(run, policy, in_place=in_place)
        action = Command(action) if isinstance(action, str) else action
        return self.portal.start_task_soon(self.link.perform, run, spec, action, timeout_secs, show)

    def __call__(self, action, **options):
        return self.begin(action, **options).result()


@contextmanager
def open_sandboxes(*, namespaces=True, denied=(), variables=(), **ceiling):
    """The ceiling lets runs read `root`, write `root/shared` and work in `root/project`."""
    with ExitStack() as stack:
        # A mount's options are text, in which these characters mean something.
        root = Path(stack.enter_context(TemporaryDirectory(prefix='headrace, "a=b" '))).resolve()
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in {"HEADRACE_HOME": str(root / "home"), **dict(variables)}.items():
            patch.setenv(name, value)
        for name in ("shared", "project"):
            (root / name).mkdir()
        roots = {"readable_roots": (str(root),), "writable_roots": (str(root / "shared"),)}
        yield Sandboxes(root, stack, SandboxPolicy(guard_workspace=False, **roots, **ceiling), namespaces, denied)
