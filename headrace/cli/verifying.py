"""`verify`: run a folder's checks with no model, or hold a run's evidence against a folder."""

from dataclasses import replace
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from headrace import subjects
from headrace.actors.executor.checks.inputs import Files, Inputs
from headrace.actors.executor.checks.scripts import UnboundError
from headrace.actors.executor.checks.visiting import visit
from headrace.agent.folder import LoadedAgent, load_agent, read_config
from headrace.bus.embedded import EmbeddedServer
from headrace.cli import output
from headrace.cli.run import checked_workspace, run_command
from headrace.cli.target import Target
from headrace.cli.transcript import evidence_lines
from headrace.config.diagnostics import refuse_fatal
from headrace.config.layers import folder_only
from headrace.errors import SetupError
from headrace.messages.entries import Entry, Moved, Reported, Submitted
from headrace.messages.sandbox import SandboxPolicy
from headrace.messages.verification import MAX_PATHS, Verification, VerificationPolicy
from headrace.store import manifests

_MAX_SHOWN = 50


class Comparison(Struct, frozen=True):
    run_id: str
    holds: bool
    """The run's checks were fresh, and the folder has the files that they passed on."""
    verification: Verification | None = None
    changed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()


async def run_checks(target: Target, server: str | EmbeddedServer, workspace: Path, sandbox: str | None) -> int:
    folder = checked_workspace(workspace)
    assert folder
    agent = _with_own_lanes(load_agent(target.agent, sandbox=sandbox), folder)
    return await run_command(target, server, agent, folder, "verify")


async def compare(target: Target, run: str, workspace: Path, sandbox: str | None) -> int:
    folder = checked_workspace(workspace)
    assert folder
    async with target.client() as client:
        verification, pool = _last_evidence((await client.show(run)).entries)
        comparison = Comparison(run, False, verification)
        if verification and verification.manifest:
            space = subjects.bucket_space("executor", pool)
            delivered = await manifests.get(client.deployment.blobs, space, verification.manifest)
            backend = sandbox or read_config(target.agent).sandbox.backend
            comparison = _compared(comparison, delivered, await _files(folder, delivered.ignore, backend == "local"))
    if target.json:
        output.json(comparison)
    else:
        _show(comparison, folder)
    return 0 if comparison.holds else 1


def _with_own_lanes(agent: LoadedAgent, folder: Path) -> LoadedAgent:
    """The folder need not be trusted for this: its commands are confined, like those that its manifests imply."""
    config = agent.revision.config
    if config.verification != VerificationPolicy():
        return agent
    own = folder_only(folder).project
    refuse_fatal(own.diagnostics)
    policy = msgspec.convert(own.table.get("verification", {}), VerificationPolicy)
    return replace(agent, revision=structs.replace(agent.revision, config=structs.replace(config, verification=policy)))


def _last_evidence(entries: list[Entry]) -> tuple[Verification | None, str]:
    """With its executors' pool. A later turn that only talked or read leaves it standing.

    Its `tests_changed` are those of all turns, since a pass may rest on what an earlier one did.
    """
    pools: dict[str, str] = {}
    found: tuple[Verification | None, str] = None, ""
    tests: dict[str, None] = {}
    for entry in entries:
        match entry.body:
            case Submitted(task_id=task_id, plan=plan) | Moved(task_id=task_id, plan=plan):
                pools[task_id] = plan.pools.executor
            case Reported(result) if result.verification:
                tests |= dict.fromkeys(result.verification.tests_changed)
                if result.verification.files or result.verification.status != "skipped" or not found[0]:
                    found = result.verification, pools[result.task_id]
    verification, pool = found
    return verification and structs.replace(verification, tests_changed=tuple(tests)[:MAX_PATHS]), pool


async def _files(folder: Path, ignore: tuple[str, ...], unconfined: bool) -> Files:
    policy = SandboxPolicy(backend="local" if unconfined else "default", guard_workspace=False)
    async with visit(folder, policy) as (spec, perform):
        try:
            return (await Inputs(spec.workspace, ignore).look(perform)).files
        except UnboundError as error:
            raise SetupError(str(error)) from None


def _compared(comparison: Comparison, delivered: manifests.Manifest, here: Files) -> Comparison:
    """A stray file that is neither tracked nor source does not count."""
    theirs, ours = delivered.files, here.whole()
    paths = [path for path in manifests.differing(theirs, ours) if path in theirs or path in here.main]
    kinds: dict[tuple[bool, bool], list[str]] = {(True, True): [], (False, True): [], (True, False): []}
    for path in sorted(set(paths).difference(delivered.outputs)):
        kinds[path in theirs, path in ours].append(path.decode(errors="replace"))
    changed, added, missing = map(tuple, kinds.values())
    fresh = comparison.verification is not None and comparison.verification.status == "fresh"
    holds = fresh and not (changed or added or missing)
    return structs.replace(comparison, holds=holds, changed=changed, added=added, missing=missing)


def _show(comparison: Comparison, folder: Path) -> None:
    run, verification = comparison.run_id, comparison.verification
    if verification is None:
        output.line(f"Run {run} has no evidence: none of its turns has ended with checks.", "red")
        return
    output.line("On the files that the run delivered:")
    for line, colour in evidence_lines(verification):
        output.line(line, colour if comparison.holds else "dim")
    differences = [f"{kind} {path}" for kind in ("changed", "added", "missing") for path in getattr(comparison, kind)]
    for line in differences[:_MAX_SHOWN]:
        output.line(f"  {line}")
    if len(differences) > _MAX_SHOWN:
        output.line(f"  ... and {len(differences) - _MAX_SHOWN:,} more. --json lists them all.")
    if comparison.holds:
        output.line(f"The evidence of run {run} holds for the files in {folder}.", "green")
    elif differences:
        output.line(f"The evidence of run {run} does not hold for {folder}: its files differ.", "red")
    elif verification.status == "fresh":
        output.line(f"The stages of run {run} delivered different files. Name one of its child runs.", "red")
    else:
        output.line(f"The evidence of run {run} does not hold: its checks are {verification.status}.", "red")
