"""The command `prune`."""

import re
import sys
import time
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from headrace.cli import output
from headrace.cli.command import Target, command
from headrace.errors import UsageError

if TYPE_CHECKING:
    from headrace.pruning.report import PruneReport

app = typer.Typer()

_UNIT_SECS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LISTED_RUNS = 20


@command(app)
async def prune(
    target: Target,
    older_than: Annotated[str, Option(metavar="AGE", help="Runs that have done nothing for so long, such as 30d.")],
    states: Annotated[
        list[str] | None,
        Option("--state", metavar="STATE", help="Only completed, failed, cancelled or retired runs. May be repeated."),
    ] = None,
    agents: Annotated[
        list[str] | None, Option("--of", metavar="NAME", help="Only this agent's runs. May be repeated.")
    ] = None,
    grace: Annotated[str, Option(metavar="AGE", help="Objects that are younger stay, for writers at work.")] = "1h",
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would be removed.")] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
) -> int:
    """Remove old runs that have ended, with their results and files. It cannot be undone."""
    age_secs, grace_secs = _secs("--older-than", older_than), _secs("--grace", grace)
    if not (yes or dry_run) and (target.json or not sys.stdin.isatty()):
        raise UsageError("Pruning cannot be undone. Add --dry-run to see what would go, or --yes to remove it.")
    # On a shared server, --agent must not look like a filter and be none.
    chosen = agents or list(filter(None, [target.nats and target.agent_name]))
    if not target.nats:
        from headrace.bus.embedded.home import only_running
        from headrace.store.room import drop_ballast

        drop_ballast((not (target.agent or target.data) and only_running()) or target.data_folder)
    async with target.client() as client:
        go = partial(client.prune, states=states or (), agents=chosen, grace_secs=grace_secs)
        if not (yes or dry_run):
            asked_at = time.time()
            _show(await go(age_secs, dry_run=True), chosen)
            if not typer.confirm("Remove this for good?", err=True):
                return 1
            age_secs += time.time() - asked_at  # No run goes that was not shown.
        report = await go(age_secs, dry_run=dry_run)
        if not dry_run and (target.data_folder / "private").is_dir():
            from headrace.actors.executor.tidying import tidy_folder

            await tidy_folder(client.deployment, target.data_folder)
    if target.json:
        output.json(report)
    else:
        _show(report, chosen)
    return 0


def _secs(option: str, age: str) -> float:
    if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])|0", age.strip().lower(), re.ASCII)):
        raise UsageError(f"{option} needs a number and one of s, m, h, d and w, such as 30d, and not {age!r}.")
    return float(match[1]) * _UNIT_SECS[match[2]] if match[1] else 0


def _show(report: "PruneReport", agents: list[str]) -> None:
    tops = sorted((run for run in report.runs if not run.parent), key=lambda run: -run.last_at)
    if report.dry_run and tops:
        output.table(
            [[run.run_id, run.state or "", run.agent or "", output.moment(run.last_at)] for run in tops[:_LISTED_RUNS]]
        )
        if len(tops) > _LISTED_RUNS:
            output.line(f"and {len(tops) - _LISTED_RUNS:,} older ones, which --json lists")
    output.line(("Would remove" if report.dry_run else "Removed") + (f", of {', '.join(agents)}:" if agents else ":"))
    counts = {f"{state or 'partly pruned'} runs": n for state, n in Counter(run.state for run in tops).items()}
    counts = (counts or {"runs": 0}) | {
        "child runs": len(report.runs) - len(tops),
        "results": report.results,
        "records of bridges": report.bridge_records,
        "records of schedules": report.schedule_records,
        "objects": report.objects,
        "unfinished uploads": report.unfinished_uploads,
    }
    rows = [[f"  {what}", f"{count:,}"] for what, count in counts.items() if count or what == "runs"]
    output.table([*rows, ["  in all", f"{report.size_bytes / 2**20:,.1f} MiB"]])
    if report.unread_results:
        output.line(f"Results that stay until their durable consumers have them: {report.unread_results:,}")
    if report.young_objects:
        output.line(f"Unused objects that stay until a later prune, since they are recent: {report.young_objects:,}")
