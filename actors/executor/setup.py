"""`[sandbox] setup`: commands that run once for each run on each host, before its first call there.

A task's repository is cloned in the same way, with the same network.
"""

import asyncio
import logging
import shlex
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from headrace import ids
from headrace.actors.calls import Job
from headrace.actors.executor.ceiling import Grant
from headrace.actors.executor.copies import Copies
from headrace.actors.executor.downloads import fetching_ahead
from headrace.actors.executor.folders import Folders
from headrace.actors.executor.link import Link, SandboxLostError
from headrace.actors.executor.setup_cache import SetupCache, read_inputs
from headrace.actors.executor.specs import Specs
from headrace.errors import SetupError
from headrace.locks import KeyedLock
from headrace.messages.base import encode
from headrace.messages.entries import Outcome, Returned
from headrace.messages.revision import Workspace
from headrace.messages.sandbox import SandboxPolicy
from headrace.messages.start import Start
from headrace.sandbox_agents import wire
from headrace.sandbox_agents.output import with_notes

log = logging.getLogger("headrace")

_SHOWN_CHARS = 4000

Show = Callable[[str], None]


class Setups:
    def __init__(self, folders: Folders, specs: Specs, link: Link, copies: Copies) -> None:
        self._copies = copies
        self._folders = folders
        self._specs = specs
        self._link = link
        self._cache = SetupCache(folders.data)
        self._running = KeyedLock()

    async def before(
        self, job: Job, workspace: Workspace, perform: Callable[[], Awaitable[Outcome]], *, is_read: bool
    ) -> Outcome:
        """With `is_read`, the model reads this call's result, which then gets what it has not been told yet."""
        grant = self._specs.grant(workspace.policy)
        if not (grant.policy.setup or grant.narrowed):
            return await perform()
        mark = await self._ensure(job.run, grant, workspace.in_place is not None, job.live.write)
        outcome = await perform()
        if is_read and isinstance(outcome, Returned) and mark.exists() and (untold := mark.read_text()):
            mark.write_text("")
            return replace(outcome, text=with_notes(outcome.text, untold.split("\0")))
        return outcome

    async def clone(self, job: Job, workspace: Workspace) -> None:
        """Into the run's empty workspace. Raises `SetupError`."""
        assert workspace.start
        policy, cell = self._specs.policy(workspace.policy), f"{job.run} clone"
        spec = self._specs.spec(job.run, _with_setup_hosts(policy), in_place=False)
        perform = partial(self._link.perform, cell, spec, timeout_secs=policy.setup_timeout_secs, show=job.live.write)
        job.live.write(f"[Cloning {workspace.start.repository}]\n")
        try:
            try:
                answer = await perform(wire.Command(_cloning(workspace.start)))
            finally:
                await perform(wire.Close())
        except SandboxLostError:
            raise SetupError("The sandbox process died while it cloned the repository.") from None
        if isinstance(answer, wire.Refused):
            raise SetupError(answer.error)
        if answer.is_error:
            raise SetupError(
                f"{workspace.start.repository} could not be cloned. Check the URL and the ref, and under [sandbox] "
                f"that `setup_hosts` or `allow_hosts` has its host, and its `credentials`.\n"
                f"{answer.text[-_SHOWN_CHARS:]}"
            )

    async def _ensure(self, run: str, grant: Grant, in_place: bool, show: Show) -> Path:
        """Returns the mark that it was done for this copy of the run's files, which holds the notes for the model."""
        policy = grant.policy
        done = (policy.setup, policy.backend, policy.image, grant.narrowed, self._copies.generation(run))
        mark = self._folders.private(run) / "setup" / ids.digest(encode(done))
        async with self._running(run):
            if not mark.exists():
                notes = [grant.narrowed] if grant.narrowed else []
                if policy.setup and (failure := await self._set_up(run, policy, in_place, show)):
                    notes.append(f"The sandbox's setup failed, so dependencies may be missing. {failure}")
                for note in notes:
                    log.warning("Run %s: %s", run, note.partition("\n")[0])
                mark.parent.mkdir(exist_ok=True)
                mark.write_text("\0".join(notes))
        return mark

    async def _set_up(self, run: str, policy: SandboxPolicy, in_place: bool, show: Show) -> str | None:
        """Returns why it failed."""
        wider = _with_setup_hosts(policy)
        try:
            spec = self._specs.spec(run, wider, in_place=in_place)
            await self._link.perform(run, spec, wire.Close(), 0, show)  # An earlier job could tamper with it.
            if policy.setup_files and not in_place:
                return await self._from_cache(run, policy, wider, show)
            if not in_place and (ahead := fetching_ahead(policy, Path(spec.workspace))):
                with suppress(SetupError, OSError):  # If it fails, the commands download for themselves.
                    await self._from_cache(run, ahead, wider, show)
            return await self._perform(run, spec, policy, show)
        except SandboxLostError:
            return "The sandbox process died."
        except (SetupError, OSError) as error:
            return str(error)

    async def _from_cache(self, run: str, policy: SandboxPolicy, wider: SandboxPolicy, show: Show) -> str | None:
        """What is cached is made from the key's own inputs, in a sandbox that holds nothing else of any run."""
        own = self._specs.spec(run, policy, in_place=False)
        inputs = await asyncio.to_thread(read_inputs, Path(own.workspace), policy.setup_files)
        clean = self._specs.spec(run, self._specs.unshared(wider), in_place=False)
        recipe = (
            *(policy.setup, policy.backend, clean.guest and clean.guest.image, clean.readable, clean.variables),
            *(clean.deny_network, wider.allow_hosts, policy.credentials),
        )
        async with self._cache.entry(recipe, inputs) as entry:
            clean = replace(clean, workspace=str(entry.workspace), private=str(entry.private))
            if not entry.is_built:
                await asyncio.to_thread(entry.begin, inputs)
                if failure := await self._perform(run, clean, policy, show):
                    return f"It ran in a folder with only the `setup_files`, so that it could be cached. {failure}"
                await asyncio.to_thread(entry.finish)
            copy = wire.Transplant({clean.workspace: own.workspace, clean.home: own.home})
            return await self._perform(run, replace(own, lent=tuple(copy.folders)), policy, show, copy)

    async def _perform(
        self, run: str, spec: wire.Spec, policy: SandboxPolicy, show: Show, copy: wire.Transplant | None = None
    ) -> str | None:
        """In a cell of its own, which then ends: no process may keep the setup's network."""
        cell, secs = f"{run} setup", policy.setup_timeout_secs
        try:
            for action in [copy] if copy else map(wire.Command, policy.setup):
                named = f"`{action.command}`" if isinstance(action, wire.Command) else ""
                show(f"[Setup: {named or 'from the cache'}]\n")
                answer = await self._link.perform(cell, spec, action, secs, show)
                if isinstance(answer, wire.Refused):
                    return answer.error
                if answer.is_error:
                    return f"{named} did not succeed.\n{answer.text[-_SHOWN_CHARS:]}".lstrip().replace("\0", "")
            return None
        finally:
            await self._link.perform(cell, spec, wire.Close(), secs, show)


def _with_setup_hosts(policy: SandboxPolicy) -> SandboxPolicy:
    """Only the proxy can add a credential, so with one, an open network gives way to the list."""
    is_open = not (policy.deny_network or policy.allow_hosts or policy.credentials)
    return policy if is_open else replace(policy, allow_hosts=policy.allow_hosts + policy.setup_hosts)


def _cloning(start: Start) -> str:
    """A clone has the branches and the tags. Any other ref, such as a pull request's, is fetched by its name."""
    url, ref = shlex.quote(start.repository or ""), shlex.quote(start.ref or "")
    clone = "export GIT_TERMINAL_PROMPT=0 GIT_ALLOW_PROTOCOL=http:https; git clone --quiet"
    if not start.ref:
        return f"{clone} -- {url} ."
    other = f"git fetch --quiet origin {ref} && git checkout --quiet --force --detach FETCH_HEAD"
    return f"{clone} --no-checkout -- {url} . && (git checkout --quiet --force {ref} -- 2>/dev/null || ({other}))"
