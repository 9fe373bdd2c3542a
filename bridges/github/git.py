"""Git, in a new folder of the bridge's own, with no settings but these. No file of a run is ever checked out here."""

import asyncio
import os
import re
import shutil
import signal
from asyncio.subprocess import PIPE
from base64 import b64encode
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from typing import IO

from headrace.bridges.chat import PermanentError, RateLimitedError, TemporaryError
from headrace.bridges.github.api import Api, Purpose
from headrace.errors import SetupError

MOST_SECS = 100
"""For all that is done with one clone. The engine gives a step 120."""

_BUSY_SECS = 3
_LEAST_VERSION = 2, 38
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.protectHFS": "true",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "http.followRedirects": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "60",
}
_AS_STORED = "* -text -ident -filter -working-tree-encoding\n"
"""With no conversion, the bytes that the checks see are those of the commit."""
_FOR_GOOD = re.compile(r"remote rejected|not our ref|unadvertised object|returned error: 40[34]|not found")


class Clone:
    def __init__(self, api: Api, repository: str, folder: Path, author: str) -> None:
        self.folder = folder / "checkout"
        self.scratch = folder
        self.url = str(api.credentials.site / f"{repository}.git")
        self._api = api
        self._repository = repository
        self._author = {"user.name": author, "user.email": f"{author}@users.noreply.{api.credentials.site.host}"}

    async def git(
        self, *arguments: str, stdin: bytes = b"", may_fail: bool = False, into: IO[bytes] | None = None
    ) -> bytes:
        """`may_fail` allows the status 1, which some commands use for an answer."""
        status, out, err = await _run(self.folder, arguments, self._author, stdin, into)
        if status > may_fail or status < 0:
            raise PermanentError(f"Git failed: {err}")
        return out

    async def name(self, *arguments: str) -> str:
        """For a command that prints an object's name."""
        return (await self.git(*arguments)).decode().strip()

    async def tip(self, branch: str) -> str | None:
        """Where the branch is on GitHub now, if there is one."""
        ref = f"refs/heads/{branch}"
        listed = (line.split("\t") for line in (await self._remote("talk", "ls-remote", self.url, ref)).splitlines())
        return next((commit for commit, name in listed if name == ref), None)

    async def fetch(self, commit: str, depth: int = 1) -> None:
        await self._remote("talk", "fetch", "-q", "--no-tags", f"--depth={depth}", "--", self.url, commit)

    async def push(self, commit: str, branch: str) -> None:
        """Never forced. If someone else was first, the next try builds on their commit."""
        await self._remote("push", "push", "-q", "--", self.url, f"{commit}:refs/heads/{branch}")

    async def _remote(self, purpose: Purpose, *arguments: str) -> str:
        """The token is only in this process's variables: in no argument, and in no file."""
        token = await self._api.token(self._repository, purpose)
        basic = b64encode(f"x-access-token:{token}".encode()).decode()
        header = {f"http.{self.url}.extraHeader": f"Authorization: Basic {basic}"}
        status, out, err = await _run(self.folder, arguments, header)
        if status:
            why = f"`git {arguments[0]}` failed: {err.replace(token, '***').replace(basic, '***')}"
            raise PermanentError(why) if _FOR_GOOD.search(err) else TemporaryError(why)
        return out.decode(errors="replace")


@asynccontextmanager
async def cloning(api: Api, repository: str) -> AsyncIterator[Clone]:
    """An empty repository for the length of the block."""
    author = (await api.app()).login
    if api.clones.locked():
        raise RateLimitedError(_BUSY_SECS)
    folder = Path(mkdtemp(prefix="headrace-github-"))
    try:
        async with api.clones, asyncio.timeout(MOST_SECS):
            clone = Clone(api, repository, folder, author)
            clone.folder.mkdir()
            await clone.git("init", "-q", "--template=")
            (clone.folder / ".git/info").mkdir()
            (clone.folder / ".git/info/attributes").write_text(_AS_STORED)
            yield clone
    except TimeoutError:
        raise PermanentError(f"Git took over {MOST_SECS} s with {repository}, which is the limit.") from None
    finally:
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


async def check_version() -> None:
    """Merging with no checkout needs a recent one."""
    said = b""
    with suppress(FileNotFoundError):
        said = (await _run(Path("/"), ["version"], {}))[1]
    if tuple(map(int, re.findall(rb"\d+", said)[:2])) < _LEAST_VERSION:
        raise SetupError(f"The GitHub bridge needs Git {'.'.join(map(str, _LEAST_VERSION))} or later. Install it.")


async def _run(
    folder: Path, arguments: Sequence[str], settings: dict[str, str], stdin: bytes = b"", into: IO[bytes] | None = None
) -> tuple[int, bytes, str]:
    pairs = list((_SETTINGS | settings).items())
    env = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    env |= {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_COUNT": str(len(pairs))}
    if authorities := os.environ.get("SSL_CERT_FILE"):
        env["GIT_SSL_CAINFO"] = authorities
    for number, (key, value) in enumerate(pairs):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    with TemporaryFile() as file:  # With uvloop, writing to a pipe fails if Git has already ended.
        file.write(stdin)
        file.seek(0)
        process = await asyncio.create_subprocess_exec(
            "git",
            *arguments,
            cwd=folder,
            env=env,
            stdin=file,
            stdout=into or PIPE,
            stderr=PIPE,
            start_new_session=True,
        )
    try:
        out, err = await process.communicate()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        raise
    return await process.wait(), out, " ".join(err.decode(errors="replace").split())
