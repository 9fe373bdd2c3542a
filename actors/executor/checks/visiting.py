"""A sandbox around a folder that belongs to no run, so that Git can be asked about it safely."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from headrace.actors.executor.folders import Folders
from headrace.actors.executor.hooks import Perform
from headrace.actors.executor.link import Link, SandboxLostError
from headrace.actors.executor.specs import Specs
from headrace.messages.sandbox import SandboxPolicy
from headrace.sandbox_agents import wire

_NAME = "visit"


@asynccontextmanager
async def visit(folder: Path, policy: SandboxPolicy) -> AsyncIterator[tuple[wire.Spec, Perform]]:
    with TemporaryDirectory(prefix="headrace-") as data:
        folders = Folders(Path(data).resolve())
        folders.open()
        folders.make_private(_NAME, as_user=False)
        spec = Specs(policy, folders, folder).spec(_NAME, policy, in_place=True)
        link = Link()

        async def perform(action: wire.Action, timeout_secs: float) -> wire.Done | wire.Refused | None:
            try:
                return await link.perform(_NAME, spec, action, timeout_secs, lambda _: None)
            except SandboxLostError:
                return None

        try:
            yield spec, perform
        finally:
            await link.close()
