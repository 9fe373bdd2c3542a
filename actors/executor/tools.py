"""Carrying out one call of a built-in tool."""

import tarfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from headrace import subjects
from headrace.actors.calls import Job
from headrace.actors.executor import errands, hooks
from headrace.actors.executor.code import NO_PIPES, run_code
from headrace.actors.executor.copies import Copies
from headrace.actors.executor.env_secrets import withholding
from headrace.actors.executor.folders import Folders
from headrace.actors.executor.holds import in_use
from headrace.actors.executor.link import Link, SandboxLostError
from headrace.actors.executor.servers import Servers
from headrace.actors.executor.setup import Setups
from headrace.actors.executor.skills import SkillFiles
from headrace.actors.executor.specs import Specs
from headrace.actors.executor.tidying import Tidier
from headrace.actors.site import Site
from headrace.agent import builtin
from headrace.agent.code_execution import RunPython
from headrace.errors import DamagedError, SetupError
from headrace.messages.autonomy import ERRANDS
from headrace.messages.entries import CallHook, CallTool, Failed, Locate, Outcome, Returned, Unknown
from headrace.messages.revision import Workspace
from headrace.run.arguments import invalid_arguments
from headrace.run.workers import CODE_TOOL
from headrace.sandbox_agents import wire
from headrace.snapshots.reading import Shelf

if TYPE_CHECKING:
    from headrace.actors.executor.checks.checker import Checker

_REPLAYS = 3
_ARGUMENTS = builtin.SANDBOX_TOOLS | {CODE_TOOL: RunPython}
_ACTIONS: dict[str, type[wire.Action]] = {
    "bash": wire.Command,
    "read_file": wire.Read,
    "write_file": wire.Write,
    "edit_file": wire.Edit,
    "list_files": wire.List,
}


def _action(tool: str, arguments: builtin.Arguments, spec: wire.Spec) -> wire.Action:
    fields = msgspec.structs.asdict(arguments)
    fields.pop("timeout_secs", None)
    if fields.get("path", "").partition("/")[0] == "~":
        fields["path"] = spec.home + fields["path"][1:]
    return _ACTIONS[tool](**fields)


class Tools:
    def __init__(self, site: Site, folders: Folders, specs: Specs, link: Link, home: str) -> None:
        self._site = site
        self._folders = folders
        self._specs = specs
        self._link = link
        self._home = home
        self.servers = Servers(site.options, link, home)
        self._space = subjects.bucket_space("executor", site.options.pools.executor)
        shelf = Shelf(site.deployment.blobs, self._space)
        self._copies = Copies(folders, shelf, site.options.undoable, withholding(specs.ceiling))
        self._setups = Setups(folders, specs, link, self._copies)
        self._skills = SkillFiles(folders, site.deployment.blobs, self._space)
        self.tidier = Tidier(site.deployment, folders, self._end_jobs)
        self._checker: Checker | None = None

    async def aclose(self) -> None:
        if self._checker:
            await self._checker.aclose()
        await self.servers.aclose()

    async def perform(self, job: Job) -> Outcome:
        order = job.order
        assert isinstance(order, CallTool | CallHook | Locate)
        workspace, accepted = order.workspace or Workspace(), self._site.options.workspace
        job = replace(job, run=workspace.of_run) if workspace.of_run else job
        for_server = isinstance(order, CallTool) and order.mcp
        if not (isinstance(order, CallHook) or for_server or order.tool in (*_ARGUMENTS, *ERRANDS)):
            return Failed(order.call, "unknown_tool", f"This executor has no tool {order.tool!r}. Upgrade Headrace.")
        if workspace.in_place is not None and (accepted is None or workspace.in_place != str(accepted)):
            return Failed(
                order.call,
                "workspace_refused",
                f"This run works in {workspace.in_place}, and its executor was not started with that folder. "
                "Start it with --workspace.",
            )
        if refusal := self._specs.grant(workspace.policy).refusal:
            return Failed(order.call, "sandbox_refused", refusal)
        arguments = None
        try:
            if not isinstance(order, CallHook) and order.tool in _ARGUMENTS:
                arguments = msgspec.convert(order.arguments, _ARGUMENTS[order.tool])
        except msgspec.ValidationError as error:
            if isinstance(order, CallTool):
                return Returned(order.call, invalid_arguments(error), True, home=self._home, invalid=True)
        end_jobs = partial(self._end_jobs, job.run)
        on_files = partial(self._on_files, job, order, workspace, arguments)
        is_read = isinstance(order, CallTool) and arguments is not None
        set_up = partial(self._setups.before, job, workspace, on_files, is_read=is_read)
        clone = partial(self._setups.clone, job, workspace)
        self.tidier.used(job.run)
        async with in_use(self._folders, job.run):
            return await self._copies.around(job.run, order, workspace, end_jobs, set_up, clone)

    async def _end_jobs(self, run: str) -> None:
        with suppress(SandboxLostError, SetupError):  # Without a sandbox process there are none.
            spec = self._specs.spec(run, self._specs.ceiling, in_place=False)
            await self._link.perform(run, spec, wire.Close(), 0, lambda _: None)

    async def _on_files(
        self, job: Job, order: CallTool | CallHook | Locate, workspace: Workspace, arguments: builtin.Arguments | None
    ) -> Outcome:
        """The run's files are the current ones by now, and what this changes goes into the next snapshot."""
        try:
            if workspace.skills:
                await self._skills.offer(job.run, workspace.skills)
        except (OSError, tarfile.TarError, DamagedError) as error:
            return Failed(order.call, "workspace_failed", f"The run's workspace could not be made: {error}")

        policy, spec = self._specs.policy(workspace.policy), self._spec(job.run, workspace)
        perform = partial(self._in_sandbox, job, spec)
        if isinstance(order, CallHook):
            return await hooks.run_hook(order, spec, self._home, perform)
        if isinstance(order, Locate):
            action = _action(order.tool, arguments, spec) if arguments else None
            return await hooks.locate(order, action, spec, self._home, perform)

        if order.mcp:
            return await self.servers.perform(job.run, order, spec)
        if order.checking:
            from headrace.actors.executor.checks.checker import Checker, Place

            self._checker = self._checker or Checker(self._site.deployment.blobs, self._space)
            place = Place(job.run, spec, perform, partial(perform, shown=False))
            answer, check = await self._checker.perform(order, arguments, place, policy)
        elif arguments is None:
            return await errands.perform(order, spec, self._home, perform)
        else:
            timeout_secs = min(getattr(arguments, "timeout_secs", None) or policy.timeout_secs, policy.max_timeout_secs)
            work = arguments if isinstance(arguments, RunPython) else _action(order.tool, arguments, spec)
            answer, check = await perform(work, timeout_secs), None
        match answer:
            case wire.Done(text, is_error, exit_code):
                return Returned(order.call, text, is_error, exit_code, self._home, check=check)
            case wire.Refused(cause):
                return Failed(order.call, "sandbox_failed", cause)
            case None:
                return Unknown(order.call)

    async def _in_sandbox(
        self,
        job: Job,
        spec: wire.Spec,
        work: wire.Action | RunPython,
        timeout_secs: float,
        *,
        shown: bool = True,
    ) -> wire.Done | wire.Refused | None:
        show = job.live.write if shown else lambda _: None
        perform = partial(self._link.perform, job.run, spec, timeout_secs=timeout_secs, show=show)
        for _ in range(_REPLAYS if job.order.replay_safe else 1):
            try:
                if isinstance(work, RunPython):
                    return await run_code(work.code, spec.tmp, job.nested, perform) if spec.shares_pipes else NO_PIPES
                return await perform(work)
            except SandboxLostError:
                continue
            except SetupError as error:
                return wire.Refused(str(error))
        return None

    def _spec(self, run: str, workspace: Workspace) -> wire.Spec:
        spec = self._specs.spec(run, self._specs.policy(workspace.policy), in_place=workspace.in_place is not None)
        if workspace.skills:
            return msgspec.structs.replace(spec, lent=(str(self._skills.folder(workspace.skills)),))
        return spec
